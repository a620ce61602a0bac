// The sections about what went wrong: failures, leaks, growth and handles.
import { countOf, el, section, size } from "./dom.js";
import { holdingsTable, siteTable, stackView } from "./sites.js";
import { bytesColumn, countColumn, minor, table, textColumn } from "./table.js";

function memoryAt(failure) {
  const words = [`This process held ${size(failure.live_bytes)}.`];
  if (failure.total_bytes) {
    words.push(`The device had ${size(failure.free_bytes)} free of ${size(failure.total_bytes)}.`);
  }
  if (failure.framework_reserved_bytes) {
    words.push(
      `The framework's cache held ${size(failure.framework_reserved_bytes)},`,
      `of which tensors used ${size(failure.framework_allocated_bytes)}.`,
    );
  }
  for (const { type, reserved_bytes, used_bytes } of failure.pools) {
    words.push(
      `The ${type} pool had ${size(reserved_bytes)} reserved and ${size(used_bytes)} in use.`,
    );
  }
  return words.join(" ");
}

function failureDetails(failure) {
  return [
    stackView(failure),
    el("p", null, `Error: ${failure.error}. ${memoryAt(failure)}`),
    failure.holders.length > 0 && [
      el("h3", null, "Held at that moment"),
      holdingsTable("Held at that moment", failure.holders, { pageRows: 5 }),
    ],
  ];
}

// In a job, an entry has `who`: its process.
const whoColumn = (rows) => (rows[0].who ? [textColumn("Process", (it) => it.who)] : []);

export function failuresSection(failures) {
  if (failures.length === 0) return undefined;
  const outcome = (it) =>
    (it.out_of_memory ? "out of memory" : it.error) + (it.recovered ? ", recovered" : "");
  const columns = [
    ...whoColumn(failures),
    minor(textColumn("Error", outcome)),
    bytesColumn("Asked for", (it) => it.bytes || undefined),
    minor(countColumn("Times", (it) => it.count)),
  ];
  const options = { details: failureDetails, pageRows: 6, open: failures[0] };
  return section("Failures", "", siteTable("Failures", failures, columns, options));
}

export function leaksSection({ leaks, suppressions }) {
  const used = suppressions.filter((use) => use.bytes > 0);
  if (leaks.length + used.length === 0) return undefined;
  const suppressed = (use) =>
    `Suppressed by ${use.rule}: ${size(use.bytes)} in ${countOf(use.count, "block")}.`;
  const doubts = [...new Set(leaks.map((leak) => leak.doubt).filter(Boolean))];
  const doubtNote = (doubt) => {
    const places = new Set(leaks.filter((leak) => leak.doubt === doubt).map((leak) => leak.place));
    const named = [...places].slice(0, 5).join("; ") + (places.size > 5 ? " and more" : "");
    return `Unsure of ${named}: ${doubt}.`;
  };
  return section(
    "Leaks",
    "Memory that the program never freed.",
    leaks.length > 0 && holdingsTable("Leaks", leaks, { pageRows: 6, open: leaks[0] }),
    doubts.map((doubt) => el("p.note", null, doubtNote(doubt))),
    used.map((use) => el("p.note", null, suppressed(use))),
  );
}

export function growthRate({ handles_per_call, bytes_per_call, kind }) {
  if (handles_per_call === 0) return size(bytes_per_call);
  return `${Number(handles_per_call.toPrecision(3))} ${kind}`;
}

export function growthSection(growth) {
  if (growth.length === 0) return undefined;
  const columns = [
    { title: "Per call", value: (it) => it.bytes_per_call, cell: growthRate },
    minor(countColumn("Calls", (it) => it.calls)),
    minor({
      title: "Reached",
      value: (it) => it.peak,
      cell: (it) => (it.handles_per_call ? countOf(it.peak, "handle") : size(it.peak)),
    }),
  ];
  return section(
    "Growth",
    "Sites that hold more after each call of their region, whether or not it is freed in the end.",
    siteTable("Growth", growth, columns, { sortBy: "Per call", pageRows: 6 }),
  );
}

export function handlesSection(handles) {
  if (handles.length === 0) return undefined;
  const columns = [
    minor(countColumn("Created", (it) => it.created)),
    countColumn("Peak", (it) => it.peak),
    countColumn("Live", (it) => it.live),
  ];
  const details = (it) => siteTable("Handles by site", it.sites, columns, { pageRows: 5 });
  return section(
    "Handles",
    "Streams, events, modules and the like, which take memory that no allocation shows.",
    table({
      label: "Handles",
      rows: handles,
      columns: [textColumn("Type", (it) => it.type), ...whoColumn(handles), ...columns],
      sortBy: "Live",
      details,
    }),
  );
}

export function idleContextsSection(contexts) {
  if (contexts.length === 0) return undefined;
  const columns = [...whoColumn(contexts), textColumn("Thread", (it) => it.name)];
  return section(
    "Idle contexts",
    "Each takes memory on a device where its process allocated nothing.",
    siteTable("Idle contexts", contexts, columns),
  );
}
