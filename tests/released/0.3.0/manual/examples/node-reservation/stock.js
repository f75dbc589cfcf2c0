// The stock and the record of each operation, in one append-only file. One process has it.

import fs from "node:fs";
import { isDeepStrictEqual } from "node:util";

export class Stock {
  #file;
  #supplied;
  #held = 0;
  #records = new Map();
  #effects = [];

  constructor(path, supplied) {
    this.#supplied = supplied;
    this.#file = fs.openSync(path, "a+");
    const journal = fs.readFileSync(path);
    // A line that a crash cut short was never answered.
    const whole = journal.subarray(0, journal.lastIndexOf("\n") + 1);
    fs.ftruncateSync(this.#file, whole.length);
    for (const line of whole.toString().split("\n").slice(0, -1)) this.#apply(JSON.parse(line));
  }

  // Returns the reply's type and data. It never awaits, so no two messages decide at once.
  decide({ type, data = {}, operationid, undoes }) {
    if (!operationid) return rejected("it needs an operationid");
    if (type === "reserve") return this.#reserve(operationid, data);
    if (type === "release" && undoes) return this.#release(undoes);
    if (type === "inquire" && data.command === "reserve") return this.#inquire(operationid);
    if (type === "inquire" && data.command === "release" && typeof data.action === "string") {
      return this.#fenceRelease(data.action);
    }
    return rejected("reservation has no such operation");
  }

  books(prefix) {
    const records = [...this.#records.values()].filter(({ id }) => id.startsWith(prefix));
    const release = (r) => (r.undone ? "done" : r.releaseFenced ? "fenced" : "none");
    const row = (r) => [r.id, ["reserve", r.state, release(r), r.time]];
    return {
      effects: this.#effects.filter(([id]) => id.startsWith(prefix)),
      undoes: { release: "reserve" },
      operations: Object.fromEntries(records.map(row)),
      broken: this.#held > this.#supplied ? [`${this.#held} are held, of ${this.#supplied}`] : [],
    };
  }

  #reserve(id, data) {
    const known = this.#records.get(id);
    if (known) {
      const isRepeat = known.state === "fenced" || isDeepStrictEqual(known.data, data);
      return isRepeat ? outcome(known) : rejected("this operation id was used with other data");
    }
    const fail = (reason) => outcome(this.#commit({ id, state: "failed", data, reason }));
    if (!Number.isInteger(data.quantity) || data.quantity < 1) return fail("not a valid quantity");
    if (this.#held + data.quantity > this.#supplied) return fail("out of stock");
    return outcome(this.#commit({ id, state: "succeeded", data }, "reserve"));
  }

  #inquire(id) {
    return outcome(this.#records.get(id) ?? this.#fence(id));
  }

  #release(id) {
    const record = this.#records.get(id) ?? this.#fence(id);
    if (record.releaseFenced) return ["release.fenced", {}];
    if (record.state !== "succeeded") return ["release.confirmed", { nothing_to_undo: true }];
    if (!record.undone) this.#commit({ ...record, undone: true }, "release");
    return ["release.confirmed", {}];
  }

  // The saga has withdrawn the release, but copies of it may still be in the queue.
  #fenceRelease(id) {
    const record = this.#records.get(id) ?? this.#fence(id);
    if (record.undone) return ["release.confirmed", {}];
    if (!record.releaseFenced) this.#commit({ ...record, releaseFenced: true });
    return ["release.fenced", {}];
  }

  #fence(id) {
    return this.#commit({ id, state: "fenced", reason: "never received" });
  }

  // The record and its effect share a line, so they reach the disk together or not at all.
  #commit(record, effect) {
    const time = Date.now() / 1000;
    const entry = { record: { time, ...record }, effect, time };
    fs.appendFileSync(this.#file, `${JSON.stringify(entry)}\n`);
    fs.fsyncSync(this.#file);
    this.#apply(entry);
    return entry.record;
  }

  #apply({ record, effect, time }) {
    this.#records.set(record.id, record);
    if (effect) {
      this.#held += effect === "reserve" ? record.data.quantity : -record.data.quantity;
      this.#effects.push([record.id, effect, null, record.data.quantity, time]);
    }
  }
}

function outcome({ state, reason, undone, releaseFenced }) {
  if (state !== "succeeded") return ["reservation.failed", { reason }];
  // A saga must not go on with stock that is no longer held.
  const pending = (data) => ["reservation.pending", { succeeded: true, ...data }];
  if (undone) return pending({ undone: true, reason: "it has been released" });
  if (releaseFenced) return pending({ reason: "an operator has taken its release over" });
  return ["reservation.succeeded", {}];
}

function rejected(reason) {
  return ["operation.rejected", { reason }];
}
