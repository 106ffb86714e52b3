// A profile as a tree of frames, and the sums that the graph and the tables show.
//
// As in `profiler top`, two functions are the same if their names are, and a sample counts once
// in a function's total however the function recursed.

import { sumOneSidedBuilds } from "./builds.js";
import { hottestInvertedSite } from "./lines.js";
import { unitOf } from "./unit.js";

/**
 * What src/export/html/data.rs writes. Node 0 is the root and has no entry in `nodes`.
 * @typedef {object} PageData
 * @property {string} event
 * @property {string} unit
 * @property {string[]} kernel_events Those whose self time goes to the function that entered the kernel.
 * @property {Tables} tree
 * @property {Record<string, string>[]} labels
 * @property {SideData[]} sides The selection, then the base.
 * @property {string[]} notes
 * @property {boolean} absolute
 *
 * @typedef {object} Tables
 * @property {string[]} strings
 * @property {[name: number, kind: Kind][]} symbols
 * @property {SiteRow[]} sites
 * @property {[parent: number, symbol: number, site: number][]} nodes
 * @property {[node: number, site: number, total: number, own: number][]} lines Shares of a node's
 *   total and self time, for nodes whose time is not all at their one site.
 *
 * @typedef {[file: number, line: number, module: number, inlined: boolean, language: number,
 *   owner: number]} SiteRow
 *
 * @typedef {object} SideData
 * @property {string} start
 * @property {number} seconds
 * @property {number} period
 * @property {number} thinning In an estimate, the value that one sample which was read stands for.
 * @property {Ledger} ledger
 * @property {[node: number, labels: number, samples: number, value: number, waits: number][]} rows
 *
 * @typedef {object} Ledger
 * @property {number} fired
 * @property {number} recorded
 * @property {number} idle
 * @property {number} out_of_scope
 * @property {Record<string, number>} lost
 * @property {number} missed_ticks
 * @property {number} throttled_ticks
 * @property {number} multiplexed
 * @property {{whole: number, kernel_only: number, cut: Record<string, number>}} walks
 *
 * @typedef {"process" | "user" | "kernel" | "marker"} Kind
 * @typedef {{name: string, kind: Kind, pattern?: string}} Name A sum of functions has their pattern.
 * @typedef {{language: string, owner: string}} CodeKind Both are empty for what is not code.
 * @typedef {{file: string, line: number, module: string, inlined: boolean} & CodeKind} Site
 * @typedef {{symbol: Name, frames: Frame[], own: Sum, total: Sum}} Entry A function and its time.
 */

/** Samples and their value, in the selection and in the base. */
export class Sum {
  samples = 0;
  value = 0;
  /** How many waits the selection's samples stand for, where that is known. */
  waits = 0;
  baseSamples = 0;
  baseValue = 0;

  /** @param {Sum} other */
  add(other) {
    this.samples += other.samples;
    this.value += other.value;
    this.waits += other.waits;
    this.baseSamples += other.baseSamples;
    this.baseValue += other.baseValue;
  }

  get isEmpty() {
    return this.samples + this.baseSamples === 0;
  }
}

export class Frame {
  own = new Sum();
  /** What counts as its self time in a table of functions. */
  charged = this.own;
  total = new Sum();
  /** @type {Frame[]} */
  children = [];
  /**
   * In an inverted tree, until its children are made: the upright frames that it stands for,
   * each with the self time that led there.
   * @type {[Frame, Sum][] | null}
   */
  origins = null;
  /** Absent if all of its time is at its site. @type {{site: Site, total: number, own: number}[] | null} */
  lines = null;

  /** @param {Name} symbol @param {Site} site @param {Frame | null} parent */
  constructor(symbol, site, parent) {
    this.symbol = symbol;
    /** The row of the table that it counts in. */
    this.row = symbol;
    this.site = site;
    this.parent = parent;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    /** The process that it is in. @type {Name | undefined} */
    this.program = parent && symbol.kind === "process" ? symbol : parent?.program;
  }

  /** @param {Name} symbol */
  isOf(symbol) {
    return this.symbol === symbol || this.row === symbol;
  }
}

export class Profile {
  /** @param {PageData} data */
  constructor(data) {
    const { tree, sides } = data;
    this.unit = unitOf(data);
    const text = tree.strings;
    this.symbols = tree.symbols.map(([name, kind]) => ({ name: text[name], kind }));
    const sites = tree.sites.map(([file, line, module, inlined, language, owner]) => {
      const kind = { language: text[language], owner: text[owner] };
      return { file: text[file], line, module: text[module], inlined, ...kind };
    });
    const frames = [new Frame(this.symbols[0], sites[0], null)];
    for (const [parent, symbol, site] of tree.nodes) {
      frames.push(new Frame(this.symbols[symbol], sites[site], frames[parent]));
    }
    for (const [node, site, total, own] of tree.lines) {
      (frames[node].lines ??= []).push({ site: sites[site], total, own });
    }
    for (const [node, , samples, value, waits] of sides[0].rows) {
      frames[node].own.waits += waits;
      frames[node].own.samples += samples;
      frames[node].own.value += value;
    }
    for (const [node, , samples, value] of sides[1]?.rows ?? []) {
      frames[node].own.baseSamples += samples;
      frames[node].own.baseValue += value;
    }
    for (let at = frames.length - 1; at >= 0; at--) {
      const frame = frames[at];
      frame.total.add(frame.own);
      if (frame.total.isEmpty) continue;
      frame.parent?.total.add(frame.total);
      frame.parent?.children.push(frame);
    }
    this.sides = sides;
    this.root = frames[0];
    this.frames = frames.filter((frame) => !frame.total.isEmpty);
    chargeCallersOfKernel(this.frames, data);
    this.functions = this.sumBy(({ symbol }) => (symbol.kind === "process" ? null : symbol));
    /** What the table lists. */
    this.rows = this.functions;
    const { samples, baseSamples } = this.root.total;
    const sums = samples > 0 && baseSamples > 0 ? sumOneSidedBuilds(this.frames) : [];
    if (sums.length > 0) {
      this.symbols.push(...sums);
      this.rows = this.sumBy(({ row }) => (row.kind === "process" ? null : row));
      this.functions.push(...this.rows.filter(({ symbol }) => symbol.pattern));
    }
  }

  /** The programs in which it has time, each with that time. @param {Name} symbol */
  programsOf(symbol) {
    return this.sumBy((frame) => (frame.isOf(symbol) ? frame.program : null));
  }

  /** Those of these symbols that are programs. @param {Set<Name>} symbols @returns {Entry[]} */
  programsAmong(symbols) {
    return this.root.children
      .filter(({ symbol }) => symbol.kind === "process" && symbols.has(symbol))
      .map((frame) => ({
        symbol: frame.symbol,
        frames: [frame],
        own: frame.own,
        total: frame.total,
      }));
  }

  /** @param {Name} symbol */
  callersOf(symbol) {
    return this.sumBy((frame) => (frame.isOf(symbol) ? frame.parent?.symbol : null));
  }

  /** @param {Name} symbol */
  calleesOf(symbol) {
    return this.sumBy((frame) => (frame.parent?.isOf(symbol) ? frame.symbol : null));
  }

  /** The samples whose stacks have any of these symbols. @param {Set<Name>} symbols */
  through(symbols) {
    const found = this.sumBy(({ symbol, row }) => {
      return symbols.has(symbol) || symbols.has(row) ? this.root.symbol : null;
    });
    return found[0]?.total ?? new Sum();
  }

  /** The tree from the leaves to the roots. Only what is drawn of it is ever made. */
  inverted() {
    const root = new Frame(this.root.symbol, this.root.site, null);
    const leaves = this.frames.filter((frame) => !frame.own.isEmpty);
    root.total = this.root.total;
    root.children = merged(
      root,
      leaves.map((leaf) => [leaf, leaf.own]),
    );
    for (const leaf of root.children) leaf.own = leaf.total;
    return root;
  }

  /**
   * Sums frames by a key, counting each sample once in the total of each key.
   * @param {(frame: Frame) => Name | null | undefined} keyOf
   * @returns {Entry[]}
   */
  sumBy(keyOf) {
    /** @type {Map<Name, Entry & {open: number}>} */
    const entries = new Map();
    /** Frames to enter, and entries to leave. @type {(Frame | {open: number})[]} */
    const pending = [this.root];
    for (let next; (next = pending.pop());) {
      if (!(next instanceof Frame)) {
        next.open--;
        continue;
      }
      const symbol = keyOf(next);
      if (symbol) {
        let entry = entries.get(symbol);
        if (!entry) {
          entry = { symbol, frames: [], own: new Sum(), total: new Sum(), open: 0 };
          entries.set(symbol, entry);
        }
        entry.own.add(next.charged);
        if (entry.open++ === 0) entry.total.add(next.total);
        entry.frames.push(next);
        pending.push(entry);
      }
      for (const child of next.children) pending.push(child);
    }
    return [...entries.values()];
  }
}

/**
 * Gives the self time of kernel frames to the function that entered the kernel, where there is one.
 * Where several events are joined, each stack has its `[EVENT]` after its process.
 * @param {Frame[]} frames Each after its parent.
 * @param {PageData} data
 */
function chargeCallersOfKernel(frames, { event, kernel_events: events }) {
  const marks = new Set(events.map((name) => `[${name}]`));
  /** @param {Frame} frame */
  const isMark = ({ symbol }) => symbol.kind === "marker" && marks.has(symbol.name);
  /** @type {Set<Frame | null>} */
  const concerned = new Set();
  for (const frame of frames) {
    if (!events.includes(event) && !isMark(frame) && !concerned.has(frame.parent)) continue;
    concerned.add(frame);
    frame.charged = new Sum();
    let caller = frame;
    while (caller.parent && caller.symbol.kind === "kernel") caller = caller.parent;
    (caller.symbol.kind === "process" || isMark(caller) ? frame : caller).charged.add(frame.own);
  }
}

/** Its callees or, in an inverted tree, its callers. @param {Frame} frame */
export function childrenOf(frame) {
  if (frame.origins) {
    /** @type {[Frame, Sum][]} */
    const callers = [];
    for (const [{ parent }, sum] of frame.origins) if (parent?.parent) callers.push([parent, sum]);
    frame.children = merged(frame, callers);
    frame.origins = null;
  }
  return frame.children;
}

/** One inverted frame for each symbol. @param {Frame} parent @param {[Frame, Sum][]} origins */
function merged(parent, origins) {
  /** @type {Map<Name, [Frame, Sum][]>} */
  const groups = new Map();
  for (const origin of origins) {
    const group = groups.get(origin[0].symbol) ?? [];
    groups.set(origin[0].symbol, group);
    group.push(origin);
  }
  return [...groups].map(([symbol, group]) => {
    const frame = new Frame(symbol, hottestInvertedSite(group, parent.depth === 0), parent);
    for (const [, sum] of group) frame.total.add(sum);
    frame.origins = group;
    return frame;
  });
}
