// What a projection's script finds around it. script.go calls this function once,
// and then those that it returns.
(function (collect) {
  "use strict";
  const { parse, stringify } = JSON;
  const handlers = new Map();
  let init = () => ({});
  let anyHandler;
  let state;
  let hasSource = false;
  let allEvents = true;
  let includeLinks = false;

  const refuse = (name) => {
    throw new Error(`the embedded store does not implement ${name}`);
  };
  const refusing = (target, names) => {
    for (const name of names.split(" ")) target[name] = () => refuse(name);
    return target;
  };
  const isObject = (value) => Object(value) === value;

  // A real server's encoder ignores toJSON, and fails on what JSON cannot hold.
  const encode = (root) => stringify(root, function (key) {
    const value = this[key];
    switch (typeof value) {
      case "bigint": return String(value);
      case "function": throw new TypeError("a function cannot be written as JSON");
      case "number": if (!isFinite(value)) throw new TypeError(`${value} cannot be written as JSON`);
    }
    if (!lazy.isPrototypeOf(value)) return value;
    return { ...value, body: value.body, data: value.data, metadata: value.metadata, linkMetadata: null };
  });

  function when(given) {
    for (const [name, handler] of Object.entries(given)) {
      if (typeof handler !== "function") continue;
      if (["$created", "$deleted", "$initShared"].includes(name)) refuse(name);
      if (name === "$init") init = handler;
      else if (name === "$any") anyHandler = handler;
      else handlers.set(name, handler);
      // As on a real server, a type listed after $any turns $any off, and one before it is a fault.
      if (name !== "$init") allEvents = name === "$any";
    }
    return refusing({}, "transformBy filterBy outputState outputTo");
  }

  refusing(globalThis, "fromStream fromStreams fromCategory fromCategories on_event on_any linkTo linkStreamTo copyTo");
  globalThis.log = () => {};
  globalThis.fromAll = () => {
    hasSource = true;
    return refusing({ when }, "partitionBy foreachStream outputState");
  };
  globalThis.options = (given) => {
    for (const [name, value] of Object.entries(given)) {
      if (name === "$includeLinks") includeLinks = value;
      else if (!["reorderEvents", "processingLag", "biState"].includes(name) || value) refuse(`the option ${name}`);
    }
  };

  function emit(stream, type, body, metadata) {
    if (typeof stream !== "string" || !stream.trim()) throw new TypeError("string expected (Parameter 'streamId')");
    if (typeof type !== "string" || !type.trim()) throw new TypeError("string expected (Parameter 'eventName')");
    if (!isObject(body)) throw new TypeError("object expected (Parameter 'eventBody')");
    let members = "";
    let correlated = false;
    if (arguments.length === 4) {
      if (!isObject(metadata)) throw new TypeError("object expected (Parameter 'metadata')");
      for (const key of Object.keys(metadata)) {
        const value = encode(metadata[key]);
        if (value === undefined || key === "$causedBy") continue;
        members += `,${stringify(key)}:${value}`;
        correlated ||= key === "$correlationId";
      }
    }
    collect(stream, type, encode(body), members, correlated);
  }

  // Bodies and metadata are parsed when first read, and it is the reading that throws.
  const keep = (event, key, value) => Object.defineProperty(event, key, { value })[key];
  const lazy = {
    get body() {
      if (!this.isJson) return undefined;
      const body = parse(this.bodyRaw);
      if (!isObject(body)) throw new TypeError("the event's body is not a JSON object or array");
      return keep(this, "body", body);
    },
    get data() { return this.body; },
    get metadata() { return keep(this, "metadata", parse(this.metadataRaw)); },
    linkMetadata: null,
  };

  return {
    loaded() {
      if (!hasSource) throw new Error("the script names no source: call fromAll()");
      if (allEvents && handlers.size) throw new Error("Both AllEvents and specific event filters cannot be set");
      globalThis.emit = emit;
    },
    restore(saved) {
      state = saved ? parse(saved) : init();
    },
    // step returns the new state as JSON, or nothing if no handler took the event.
    step(streamId, eventId, eventType, sequenceNumber, isJson, bodyRaw, metadataRaw) {
      const handler = handlers.get(eventType) ?? (allEvents && anyHandler);
      if (!handler || (eventType === "$>" && !includeLinks)) return undefined;
      const next = handler(state, {
        __proto__: lazy, partition: "", bodyRaw, metadataRaw, streamId, eventId, eventType,
        linkMetadataRaw: null, isJson, category: null, sequenceNumber,
      });
      if (next !== undefined) state = next;
      return encode(state) ?? "null";
    },
  };
})
