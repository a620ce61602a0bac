"""The HTML page, used with a mouse and a keyboard in Chromium."""

import json
import re

import pytest
from harness import MiB
from readers import chromium
from samples import HOSTILE, edited, merged, with_hostile_frames, with_tensors
from steps import trace
from tensor_reports import made_at_line_7, pytorch_report, retainer, saved

pytestmark = [pytest.mark.sim_only, pytest.mark.no_sanitizer]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as started:
        yield started


@pytest.fixture
def show(lab, browser):
    """Opens a command's page. By the test's end, it must have made no error and no request."""

    def check():
        assert browser.errors == []
        assert [url for url in browser.requests if not url.endswith("/page.html")] == []

    def open_page(*files, command="report", **window):
        check()
        page = lab.cli(command, *files, "--format", "html", "-o", "page.html").folder / "page.html"
        browser.open(page, **window)
        assert browser.errors == []
        return browser

    browser.errors, browser.requests = [], []
    yield open_page
    check()


def test_it_opens_on_the_verdict(lab, show):
    page = show(lab.scenario("nested_ranges").path)

    assert page.texts(".card strong") == ["22.0 MiB", "1.00 MiB", "None seen", "None"]
    assert page.texts("header .badge") == ["Simulated GPU"]
    assert re.search(r"of [\d.]+ GiB.*in train/forward", page.texts(".card")[0])
    page.click(".card", "Leaked")
    assert page.evaluate("location.hash") == "#leaks"
    assert "nested_ranges" in page.texts("#leaks .stack .own .function")


def test_it_shows_mappings_and_limits(lab, show):
    pair = lab.scenario("messages_through_ipc", "keeps", 20)
    limits = lab.scenario("raised_limits", "fits")

    page = show(lab.cli("merge", *pair.reports, limits.path, "-o", "job").folder / "job")

    (freed,) = page.texts("#freed-while-mapped")
    assert "160 MiB" in freed and "map_message" in freed and "make_message" in freed
    assert "160 MiB" in page.texts("#handles")[0]
    assert "1 ipc_mapping (8.00 MiB)" in page.texts("#growth")[0]
    assert "call of receive" in page.texts("#growth")[0]
    (reserved,) = show(limits.path).texts("#limits")
    assert "256 MiB" in reserved and "unknown" in reserved


def test_it_never_calls_a_doubtful_run_clean(lab, show):
    clean = lab.scenario("no_leak")
    assert show(clean.path).texts(".card.good strong") == ["None", "None seen", "None"]

    page = show(edited(clean, lambda report: report.update(complete=False)))
    assert (page.texts(".card.good"), page.texts("header .badge")[-1]) == ([], "Incomplete")

    doubt = {"cause": "records_clashed", "figures": ["leaks"]}
    doubtful = edited(clean, lambda report: report.update(doubts=[doubt]))
    assert show(doubtful).texts(".card.caution strong") == ["None seen"]

    leaky = trace(lab, "gpu=0 keep=4096")
    late = edited(leaky, lambda report: report.update(doubts=[{**doubt, "either_way": True}]))
    assert "may be no leak" not in show(leaky.path).text(".card.bad")
    assert "may be no leak" in show(late).text(".card.caution")

    (state,) = lab.scenario("die_holding_memory", 9, status=-9).folder.glob("*.state")
    page = show(state)
    assert (page.texts(".card strong")[1], page.texts("header .badge")[-1]) == ("Unknown", "Killed")
    page.click("#flame-graph .choice button", "Still live")
    assert page.text(".flame .root .bytes") == "3.00 MiB"

    page = show(edited(clean, lambda report: report.update(devices=[], sites=[])))
    assert (page.texts(".card.good"), page.text(".notice")) == ([], "No GPU memory was allocated.")


def test_it_says_what_was_suppressed(lab, show):
    rules = lab.folder / "rules"
    rules.write_text("leak:nested_ranges\n")
    page = show(lab.scenario("nested_ranges", suppressions=rules).path)

    assert page.texts(".card")[1] == "LeakedNone1.00 MiB suppressed"
    assert "leak:nested_ranges" in page.text("#leaks")


def test_out_of_memory_is_marked_and_explained(lab, show):
    page = show(lab.scenario("out_of_memory").path)

    assert page.texts(".card strong")[3] == "Out of memory"
    assert len(page.texts(".chart .failure.fatal")) == 1
    assert "This process held 136 MiB" in page.text("#failures .details")
    assert "load_weights" in page.texts("#failures .details .row")[0]


def test_a_failure_beside_a_cache_whose_tensors_cannot_be_seen(lab, show):
    def with_a_cache(report):
        report["failures"][0]["framework_reserved_bytes"] = 1024 * 1024 - 1

    page = show(edited(lab.scenario("out_of_memory"), with_a_cache))
    assert "The framework's cache held 1.00 MiB." in page.text("#failures .details")


def with_even_spans(report):
    """On a busy machine, a pause can take up any part of a short run."""
    width = report["process"]["elapsed_s"] / 100
    report["regions"][0]["spans"] = [
        {"start_s": at * width, "end_s": (at + 1) * width} for at in range(100)
    ]


def test_the_timeline_zooms(lab, show):
    page = show(edited(lab.scenario("many_sites", 100, 20_000), with_even_spans))
    whole = page.text(".range")

    assert page.text(".chart .label") == f"Peak {page.texts('.card strong')[0]}"
    page.drag(".chart", 0.5, 0.6)
    assert page.text(".range") != whole
    assert "round" in page.texts(".chart .span-name")
    page.click("#timeline button", "Reset")
    assert page.text(".range") == whole
    page.focus(".chart")
    page.press("+")
    assert page.text(".range") != whole
    page.press("Escape")
    assert page.text(".range") == whole
    page.click(".chart")
    assert re.match(r"At .*s\d+ KiB", page.text(".tip:not([hidden])"))


def test_the_flame_graph_switches_searches_and_zooms(lab, show):
    page = show(lab.scenario("nested_ranges").path)

    for label, total in {"Leaked": "1.00", "Allocated": "26.0", "At the peak": "22.0"}.items():
        page.click("#flame-graph .choice button", label)
        assert page.text(".flame .root .bytes") == f"{total} MiB"
    assert "libc" not in page.text(".flame")
    page.click("#flame-graph .choice button", "All frames")
    assert "libc" in page.text(".flame")

    page.click("#flame-graph [type=search]")
    page.press(*"FORW")
    assert page.text(".found") == "6.00 MiB matched (27%)"
    page.click(".flame .match", "forward")
    assert page.texts(".flame .above .name") == ["GPU 0: at the peak", "train"]
    assert sorted(page.texts(".flame .api .bytes")) == ["2.00 MiB", "4.00 MiB"]
    page.press("Escape")
    assert page.texts(".flame .above") == []


def test_tables_sort_fold_filter_and_open_stacks(lab, show):
    page = show(lab.scenario("nested_ranges").path)

    def regions():
        return [(row[0], row[3]) for row in page.rows("#regions")]

    assert regions() == [("train", "6.00 MiB"), ("forward", "6.00 MiB"), ("cleanup", "0 B")]
    page.click("#regions th button", "Region")
    assert [name for name, _ in regions()] == ["cleanup", "train", "forward"]
    page.click("#regions .opener", "forward")
    assert len(page.texts("#regions .details .row")) == 2
    page.click("#regions .details .opener")
    assert "nested_ranges" in page.texts("#regions .stack .function")
    page.click("#regions button.twisty")
    assert [name for name, _ in regions()] == ["cleanup", "train"]

    assert [row[1] for row in page.rows("#sites")] == ["16.0 MiB", "4.00 MiB", "2.00 MiB"]
    page.click("#sites th button", "At the peak")
    assert [row[1] for row in page.rows("#sites")] == ["2.00 MiB", "4.00 MiB", "16.0 MiB"]
    page.click("#sites [type=search]")
    page.press(*"train")
    assert len(page.rows("#sites")) == 2


def test_the_keyboard_reaches_everything(lab, show):
    page = show(lab.scenario("nested_ranges").path)

    page.evaluate("window.seen = []; addEventListener('focusin', (it) => seen.push(it.target))")
    page.press(*["Tab"] * 60)
    reached = set(page.evaluate("seen.flatMap((it) => [...it.classList])"))
    assert {"card", "chart", "root", "twisty", "opener"} <= reached

    page.focus(".flame .root")
    page.press("ArrowDown", "ArrowRight", "Enter")
    assert page.text(".readout") == "6.00 MiB (27%) train "
    assert len(page.texts(".flame .above")) == 1
    page.focus("#sites .opener")
    page.press("Enter")
    assert len(page.texts("#sites .stack")) == 1
    page.press("Enter")
    assert page.texts("#sites .stack") == []


def test_bytes_in_use_are_shown_first(lab, show):
    page = show(lab.scenario("tensors_beside_an_extension", "exit", program="allocators").path)

    assert page.text(".flame .root .bytes") == "67.0 MiB"
    assert page.rows("#regions")[0][3] == "67.0 MiB"
    assert page.rows("#allocators")[0][1:3] == ["3.00 MiB", "200 MiB"]


def test_tensors_of_an_older_report_are_shown_first_and_apart(lab, show):
    page = show(edited(lab.scenario("nested_ranges"), with_tensors))

    assert page.texts(".card strong")[0] == "22.0 MiB"
    assert page.text(".flame .python") == "step train.py:73.00 MiB"
    page.focus("nav select")
    page.press("ArrowUp")
    assert (page.text(".flame .root .bytes"), page.texts(".flame .python")) == ("22.0 MiB", [])


def test_hostile_names_stay_text(lab, show):
    page = show(edited(lab.scenario("range_named", HOSTILE), with_hostile_frames))
    shown = HOSTILE.replace("\n", r"\x0a")

    for selector in ("#regions .opener", "#sites .opener", ".flame .region", ".chart"):
        page.click(selector)
    assert page.rows("#regions")[0][0] == page.text(".notice:not(.dry-run)") == shown
    assert page.text(".flame .region .name") == shown
    assert page.evaluate("document.title") == f"gpumemtrace: {shown}"
    assert page.texts("#sites .source")[0].startswith(shown)
    assert (page.texts("img"), page.evaluate("window.ran")) == ([], None)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_readable_in_a_narrow_window(lab, show, scheme):
    page = show(lab.scenario("hostile_names").path, width=380, scheme=scheme)

    assert page.evaluate("document.documentElement.scrollWidth") == 380
    ink, paper = (
        int(page.evaluate(f"getComputedStyle(document.body).{name}").split(",")[1])
        for name in ("color", "backgroundColor")
    )
    assert (paper - ink if scheme == "light" else ink - paper) > 180


def test_ten_thousand_sites_make_a_small_document(lab, show):
    page = show(lab.scenario("many_sites", 10_000, 20_000, output="many.out").folder / "many.out")

    assert page.evaluate("document.querySelectorAll('*').length") < 10_000
    assert page.text("#sites .more") == "Show more (9,988 not shown)"
    page.click("#sites .more")
    assert len(page.rows("#sites")) == 112


def test_a_job_shows_its_ranks_side_by_side(lab, show):
    page = show(merged(lab, ["nested_ranges"], ["out_of_memory"], ["nested_ranges"], ["no_leak"]))

    assert page.texts(".card .title")[0] == "Peak, rank 1"
    assert page.texts(".card strong") == ["136 MiB", "130 MiB", "None seen", "Out of memory"]
    assert [row[3] for row in page.rows("#ranks")] == ["1.00 MiB", "128 MiB", "1.00 MiB", "0 B"]
    assert ["train/forward", "6.00 MiB", "", "6.00 MiB", ""] in page.rows("#regions")
    page.click("#ranks .opener", "out of memory")
    assert "load_weights" in page.texts("#ranks .details .row")[0]
    assert page.text(".flame .root") == "Device: at the peak of rank 1136 MiB"
    page.click("#flame-graph .choice button", "Leaked")
    assert page.text(".flame .root .bytes") == "130 MiB"


def test_a_diff_shows_what_changed(lab, show):
    old, new = lab.scenario("nested_ranges"), lab.scenario("out_of_memory")
    page = show(old.path, new.path, command="diff")

    assert {"+114 MiB", "+127 MiB"} <= set(page.texts(".card.bad strong"))
    assert page.rows("#new-sites")[0][2:] == ["0 B", "96.0 MiB", "+96.0 MiB"]
    page.click("#gone-sites .opener")
    assert "nested_ranges" in page.texts("#gone-sites .function")


def test_a_dry_runs_verdict_has_its_reasons_and_says_that_it_was_cut_short(lab, show):
    run = lab.scenario("reads_results", "new", "launch", "read", "launch", "free")
    assert "--ignore-guesses" in show(run.path).text(".dry-run")

    report = lab.scenario("no_leak").report | {"steps": 2}
    report["dry_run"]["cut_short"] = True
    (lab.folder / "cut.json").write_text(json.dumps(report))
    text = show(lab.folder / "cut.json").text(".dry-run")
    assert "cut short by --steps after 2 steps" in text and "guess" not in text


ADVICE = {"id": "retained", "text": "Most of it is kept by log.", "advice": "Drop that reference."}


def troubled(how):
    """A report of PyTorch that "failed" or "grew", and leaked nothing."""
    report = pytorch_report("out_of_memory" if how == "failed" else "training")
    if how == "grew":
        report["growth"] = [made_at_line_7(bytes_per_call=2 * MiB, calls=40, call="step")]
    report["totals"] = dict.fromkeys(report["totals"], 0)
    return report | {"diagnoses": [made_at_line_7(**ADVICE)], "leaks": []}


@pytest.mark.parametrize("is_job", [False, True])
@pytest.mark.parametrize(
    ("how", "opening"), [("failed", "Out of memory"), ("grew", "Memory grows")]
)
def test_the_finding_comes_first_and_nothing_is_green(lab, show, how, opening, is_job):
    path = saved(lab, how, troubled(how) | {"retainers": [retainer("request", "log", 8)]})
    if is_job:
        clean = lab.scenario("no_leak", RANK=0).path
        path = lab.cli("merge", clean, path, "-o", "job").folder / "job"
    page = show(path, height=720)

    assert page.text("header + .finding h2").startswith(opening)
    assert page.text(".finding .advice") == "Most of it is kept by log. Drop that reference."
    assert page.evaluate("document.querySelector('.finding').getBoundingClientRect().bottom") < 720
    assert page.texts(".good") == [] and "Leaked" not in page.texts(".card .title")
    assert page.texts("#retainers .name")[1] == "log 8 tensors"

    markdown = lab.cli("report", path, "--format", "markdown").stdout
    assert "No leaks" not in markdown
    assert markdown.index("Drop that reference") < markdown.index("No allocation was left unfreed")


@pytest.mark.parametrize("width", [380, 800, 1280, 1400])
def test_the_menu_and_long_paths_fit_the_window(lab, show, width):
    report = troubled("failed") | {"retainers": [retainer("failure", "a.long_name" * 40, 8)]}
    report["growth"] = troubled("grew")["growth"]
    page = show(saved(lab, "wide", report), width=width)

    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert (
        page.evaluate("(it => it.scrollWidth - it.clientWidth)(document.querySelector('.links'))")
        == 0
    )


def test_retainers_are_a_flame_graph_for_each_moment(lab, show):
    both = ["meter.sums[*]", "metered"]
    rising = {"graph_bytes": 30 * MiB, "growth_bytes_per_call": 2 * MiB, "type": "list"}
    retainers = [
        retainer("failure", "meter", 60),
        retainer("failure", "meter.preds", 40, parent=0, **rising),
        retainer("failure", "(garbage)", 20, holder="garbage"),
        retainer("failure", " and ".join(both), 15, parent=0, references=both),
        retainer("request", HOSTILE, 5, type=HOSTILE, scope=HOSTILE),
    ]
    page = show(saved(lab, "kept", troubled("grew") | {"retainers": retainers}))

    assert page.texts("#retainers .root .bytes") == ["80.0 MiB", "5.00 MiB"]
    names = page.evaluate(
        "[...document.querySelectorAll('#retainers .name')].map((it) => it.firstChild.data)"
    )
    assert names == [
        "At the failure, GPU 0",
        "meter",
        "(garbage)",
        ".preds",
        ".sums[*] and metered",
        "When the program asked, GPU 0",
        HOSTILE.replace("\n", r"\x0a"),
    ]
    for label, words in {"(garbage)": "no reference", ".sums": "All of these"}.items():
        page.click("#retainers button", label)
        assert words in page.texts("#retainers .readout")[0]
        page.press("Escape")
    page.click("#retainers .grows")
    assert page.texts("#retainers .readout")[0] == (
        "40.0 MiB (50%) meter.preds (list)40 tensors, mostly made by step at train.py:7. "
        "Autograd's graphs hold 30.0 MiB of it. It grows by 2.00 MiB per step."
    )
    assert (page.texts("img"), page.evaluate("window.ran")) == ([], None)


def test_it_shows_shapes_phases_and_the_devices_own_peak(lab, show):
    report = troubled("failed")
    device = report["devices"][0]
    peak = device["allocators"][0]["peak"]
    (failure,) = (it for it in report["failures"] if "kinds" in it)
    failure.update(shape="float32[8, 512]", phase="evaluation")
    failure["tensors"][0]["shape"] = "bfloat16[4, 4096]"
    device["peak"] |= {it: peak[it] for it in ("tensor_bytes", "device_bytes", "tensors")}
    page = show(saved(lab, "same", report))

    assert "eval mode" in page.text(".finding h2") and "float32[8, 512]" in page.text(".finding")
    assert "bfloat16[4, 4096]" in page.rows("#tensors")[0]
    assert page.texts("#tensors .choice button") == ["At the failure", "At the peak"]

    device["peak"].update(phase="setup", kinds={"parameter": 700 * MiB})
    device["peak"]["device_bytes"] += 100 * MiB
    page = show(saved(lab, "apart", report))
    page.click("#tensors .choice button", "At the device's peak")
    assert "in set-up" in page.text("#tensors")
    assert page.texts("#tensors .key") == ["parameter 700 MiB"]


def test_a_diff_shows_the_retainers_that_changed(lab, show):
    old, new = (
        saved(
            lab, mib, pytorch_report("training") | {"retainers": [retainer("request", "<b>", mib)]}
        )
        for mib in (1, 9)
    )

    rows = show(old, new, command="diff").rows("#tensors")

    assert rows == [["kept on request: <b>", "1.00 MiB", "9.00 MiB", "+8.00 MiB"]]
