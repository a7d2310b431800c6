// QuickJS can be interrupted between two calls or jumps, but not inside its searches and sorts of strings, which take
// the product of two lengths, or inside some loops over an array's `length`, which may be huge at no cost in memory.
// These stand in for them, and hand all but the long cases straight on.
{
  /** How many characters a search may compare in one call. */
  const WORK = 2 ** 22;
  /** Longer arrays are read through a proxy, whose traps can be interrupted. */
  const LONG = 2 ** 22;

  const { apply } = Reflect;
  const { indexOf, lastIndexOf } = String.prototype;
  const replaceMatches = RegExp.prototype[Symbol.replace];

  /**
   * The first place of `part` from `from` on, looked for in one window of the text after another.
   * @type {(text: string, part: string, from: number) => number}
   */
  const findFirst = (text, part, from) => {
    const places = Math.ceil(WORK / part.length);
    for (let start = from; start + part.length <= text.length; start += places) {
      // Matches that are close together need no window.
      if (text.startsWith(part, start)) return start;
      const at = apply(indexOf, text.slice(start, start + places + part.length - 1), [part]);
      if (at >= 0) return start + at;
    }
    return -1;
  };

  /** @type {(text: string, part: string, from: number) => number} */
  const findLast = (text, part, from) => {
    const places = Math.ceil(WORK / part.length);
    for (let last = Math.min(from, text.length - part.length); last >= 0; last -= places) {
      const start = Math.max(last - places + 1, 0);
      const at = apply(lastIndexOf, text.slice(start, last + part.length), [part]);
      if (at >= 0) return start + at;
    }
    return -1;
  };

  /** @type {(position: any) => number} */
  const toPlace = (position) => Math.max(Math.trunc(+position) || 0, 0);

  /** @type {(flags: string) => (text: string, part: string, replacement: unknown) => string} */
  const replacing = (flags) => (text, part, replacement) => {
    const pattern = {
      flags,
      lastIndex: 0,
      exec() {
        const index = findFirst(text, part, this.lastIndex);
        this.lastIndex = index + part.length;
        return index < 0 ? null : { 0: part, length: 1, index };
      },
    };
    return apply(replaceMatches, pattern, [text, replacement]);
  };

  /** @type {Record<string, (text: string, part: string, extra: any) => unknown>} */
  const searches = {
    indexOf: (text, part, from) => findFirst(text, part, toPlace(from)),
    includes: (text, part, from) => findFirst(text, part, toPlace(from)) >= 0,
    lastIndexOf: (text, part, from) => findLast(text, part, Number.isNaN(+from) ? Infinity : toPlace(from)),
    replace: replacing(""),
    replaceAll: replacing("g"),
    split(text, part, limit = -1) {
      const pieces = [];
      for (let start = 0, end = 0; end >= 0 && pieces.length < limit >>> 0; start = end + part.length) {
        end = findFirst(text, part, start);
        pieces.push(text.slice(start, end < 0 ? text.length : end));
      }
      return pieces;
    },
  };

  /** @type {Record<string, symbol>} What marks a pattern that does its own searching, as a RegExp does. */
  const hooks = { includes: Symbol.match, replace: Symbol.replace, replaceAll: Symbol.replace, split: Symbol.split };

  for (const [name, search] of Object.entries(searches)) {
    const native = String.prototype[name];
    const hook = hooks[name];
    define(String.prototype, {
      [name](part, extra) {
        let text = this;
        if (typeof text !== "string" || typeof part !== "string") {
          if (text == null || part == null || (hook && part[hook])) return native.call(text, part, extra);
          [text, part] = [`${text}`, `${part}`];
        }
        // A short part costs no more than a pass over the text, and may match too often for a window each time.
        if (part.length > 64 && text.length * part.length >= WORK) return search(text, part, extra);
        return native.call(text, part, extra);
      },
    });
  }

  /** @type {ProxyHandler<any>} */
  const traps = {
    has: (list, key) => key in list,
    get: (list, key) => list[key],
    set: (list, key, value) => Reflect.set(list, key, value),
  };
  const { Proxy: NativeProxy, Object: toObject } = globalThis;
  const { isArray } = Array;
  const proxies = new WeakSet();
  const [noteProxy, isProxy] = [proxies.add.bind(proxies), proxies.has.bind(proxies)];
  /** @type {<T extends object>(proxy: T) => T} */
  const noted = (proxy) => (noteProxy(proxy), proxy);
  const { revocable } = NativeProxy;
  define(NativeProxy, {
    revocable(target, handler) {
      const made = revocable(target, handler);
      noted(made.proxy);
      return made;
    },
  });
  define(globalThis, {
    Proxy: new NativeProxy(NativeProxy, { construct: (_, [target, handler]) => noted(new NativeProxy(target, handler)) }),
  });

  /** @type {(list: any) => boolean} Only a real array's `length` is sure to be the same at the next reading. */
  const isShort = (list) => isArray(list) && !isProxy(list) && list.length <= LONG;
  /** @type {(list: any) => any} */
  const watched = (list) => (list == null || isShort(list) ? list : new NativeProxy(toObject(list), traps));

  const walks = "copyWithin fill join reverse shift slice splice toLocaleString unshift";
  for (const name of walks.split(" ")) {
    const native = Array.prototype[name];
    define(Array.prototype, {
      [name](...operands) {
        const list = watched(this);
        const result = apply(native, list, operands);
        return result === list ? toObject(this) : result;
      },
    });
  }

  const { concat } = Array.prototype;
  /** @type {(item: any) => boolean} */
  const spreads = (item) => toObject(item) === item && (item[Symbol.isConcatSpreadable] ?? isArray(item));
  /** @type {(item: any) => any} What is not spread goes into the result as it is. */
  const spreadable = (item) => (spreads(item) ? watched(item) : [item]);
  define(Array.prototype, {
    concat(...operands) {
      return apply(concat, this == null ? this : spreadable(toObject(this)), operands.map(spreadable));
    },
  });

  const { localeCompare, normalize } = String.prototype;
  define(String.prototype, {
    normalize(form = "NFC") {
      const [text, name] = [String.prototype.slice.call(this), `${form}`];
      if (text.length * text.length < WORK) return normalize.call(text, name);
      // Rust takes no lone surrogates, and the last call checks the name.
      const parts = text.split(/(\p{Cs})/u).map((part, at) => (at % 2 ? part : host.normalize(part, name)));
      return normalize.call("", name) + parts.join("");
    },
    // It normalizes both, which is quick once they are.
    localeCompare(other) {
      return localeCompare.call(String.prototype.slice.call(this).normalize(), `${other}`.normalize());
    },
  });

  /** @type {(item: unknown, count: number) => boolean} Whether it is slow to compare with so many others. */
  const isHeavy = (item, count) => typeof item === "string" && item.length > 256 && item.length * count > WORK;

  for (const name of ["includes", "indexOf", "lastIndexOf"]) {
    const native = Array.prototype[name];
    define(Array.prototype, {
      [name](wanted) {
        const isSlow = typeof wanted === "string" && isHeavy(wanted, this.length);
        return apply(native, isSlow ? new NativeProxy(toObject(this), traps) : this, arguments);
      },
    });
  }

  const { flat, forEach, some } = Array.prototype;
  /** @type {(a: unknown, b: unknown) => number} */
  const byText = (a, b) => (`${a}` < `${b}` ? -1 : +(`${a}` > `${b}`));

  for (const name of ["sort", "toSorted"]) {
    const native = Array.prototype[name];
    define(Array.prototype, {
      [name](compare) {
        const isSlow = compare === undefined && some.call(this, (item) => isHeavy(item, this.length));
        const list = watched(this);
        const result = native.call(list, isSlow ? byText : compare);
        return result === list ? toObject(this) : result;
      },
    });
  }

  /** @type {(a: number, b: number) => number} NaN comes last, and -0 before 0. */
  const byNumber = (a, b) =>
    a < b ? -1 : a > b ? 1 : +Number.isNaN(a) - +Number.isNaN(b) || +Object.is(b, -0) - +Object.is(a, -0);

  const typedArrays = Object.getPrototypeOf(Uint8Array.prototype);
  for (const name of ["sort", "toSorted"]) {
    const native = typedArrays[name];
    define(typedArrays, {
      [name](compare) {
        return native.call(this, compare === undefined && this.length > LONG ? byNumber : compare);
      },
    });
  }

  /** @type {(list: any) => any[]} An empty array of the class that the methods of `list` return. */
  const emptyLike = (list) => flat.call(Array.isArray(list) ? Object.assign([], { constructor: list.constructor }) : []);

  /** @type {(result: any[], item: any, depth: number) => void} */
  const flatten = (result, item, depth) => {
    if (depth >= 1 && Array.isArray(item)) forEach.call(item, (inner) => flatten(result, inner, depth - 1));
    else result[result.length] = item;
  };

  define(Array.prototype, {
    flat(depth = 1) {
      const [result, levels] = [emptyLike(this), +depth];
      forEach.call(this, (item) => flatten(result, item, levels));
      return result;
    },
    flatMap(change, self) {
      if (typeof change !== "function") throw new TypeError("not a function");
      const result = emptyLike(this);
      forEach.call(this, (item, index, list) => flatten(result, change.call(self, item, index, list), 1));
      return result;
    },
  });

  // These two step through an array's iterator without a call.
  const [{ drop, map }, { sumPrecise }] = [Iterator.prototype, Math];
  /** @type {(items: Iterator<any>) => any} */
  const stepwise = (items) => apply(map, items, [(item) => item]);
  define(Iterator.prototype, {
    drop(count) {
      return apply(drop, stepwise(this), [count]);
    },
  });
  define(Math, { sumPrecise: (numbers) => sumPrecise(stepwise(numbers[Symbol.iterator]())) });

  const [{ raw }, { stringify }] = [String, JSON];
  define(String, { raw: (strings, ...values) => raw({ raw: watched(strings.raw) }, ...values) });
  define(JSON, { stringify: (value, replacer, space) => stringify(value, isArray(replacer) ? watched(replacer) : replacer, space) });
}

// These would run a script while QuickJS makes the error for a refused block, with its objects half changed.
delete Error.prepareStackTrace;
delete Error.stackTraceLimit;
