# Joins the page's sources into one C++ string literal at OUTPUT.

set(here ${CMAKE_CURRENT_LIST_DIR})
file(READ ${here}/page.html page)
file(READ ${here}/page.css style)
file(READ ${here}/charts.css chart_style)

# The modules become one, so their imports go and their top-level names must all differ.
foreach(name IN LISTS SCRIPTS)
  file(READ ${here}/${name} source)
  string(REGEX REPLACE "\nimport [^;]*;" "" source "${source}")
  string(APPEND script "${source}")
endforeach()

string(REPLACE [[<link rel="stylesheet" href="page.css">]] "<style>\n${style}</style>" page "${page}")
string(REPLACE [[<link rel="stylesheet" href="charts.css">]] "<style>\n${chart_style}</style>" page
               "${page}")
string(REPLACE [[ src="main.js">]] ">\n${script}" page "${page}")
file(WRITE ${OUTPUT} "R\"page(${page})page\"\n")
