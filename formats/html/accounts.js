// A process's memory as accounts that each add up by themselves: devices, tensors and host memory.
import { regionLabel } from "./dom.js";

function deviceAccounts(device) {
  const row = (region) => region.devices.find((it) => it.ordinal === device.ordinal);
  const whole = {
    ...device,
    title: `GPU ${device.ordinal}`,
    memory: "device",
    capacity: device.limit_bytes || device.total_bytes,
    usageIn: row,
  };
  const framework = device.framework;
  if (!framework) return [whole];
  const tensors = {
    title: `${whole.title} tensors`,
    name: `${framework.name}, inside ${whole.title}'s bytes`,
    memory: "tensor",
    ordinal: device.ordinal,
    capacity: whole.capacity,
    peak_bytes: framework.peak_allocated_bytes,
    live_bytes: framework.allocated_bytes,
    peak: framework.peak,
    timeline: framework.timeline,
    usageIn: (region) => row(region)?.framework,
    outer: whole,
  };
  whole.inner = tensors;
  return [whole, tensors];
}

export function accountsOf(report) {
  const host = [
    ["pinned", "Pinned host"],
    ["managed", "Managed"],
    ["registered", "Registered host"],
  ]
    .filter(([memory]) => report[memory].peak_bytes > 0)
    .map(([memory, title]) => ({ ...report[memory], title, memory, usageIn: (it) => it[memory] }));
  return [...report.devices.flatMap(deviceAccounts), ...host];
}

export function isIn(account, origin) {
  const onDevice = account.ordinal === undefined || account.ordinal === origin.device;
  return onDevice && origin.memory === account.memory;
}

// The device with the highest peak, else any account at all.
export function fullest(accounts) {
  const used = accounts.filter((it) => it.memory === "device" && it.peak_bytes > 0);
  const candidates = used.length > 0 ? used : [...accounts];
  return candidates.sort((a, b) => b.peak_bytes - a.peak_bytes)[0];
}

export const peakRegion = ({ peak }) =>
  peak?.region.length ? regionLabel(peak.domain, peak.region) : "";

export const isFatal = (failure) => failure.out_of_memory && !failure.recovered;
