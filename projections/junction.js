// The junction: merges upstream events into one stream of inputs, in commit order.
// It must give the answers of junction/match.go. The installer puts these around it:
//
//   start   optional: {stream, revision}, the last event for which nothing is emitted
//   target  the input stream's name
//   routes  as junction/routes_script.go writes them
//
// input/emitted.go reads what it emits. The server stamps each emitted event with
// its origin's position ($c, $p) and id ($causedBy).
//
// An exception stops the projection, and so does an event that takes 250 ms. So the
// script reads bodyRaw and metadataRaw, never body or metadata, and gives up on an
// event that is large or odd. It emits Deferred for it, and the service routes it.
//
// After a restart the server runs the script again from its last checkpoint, and
// faults it unless the same events get the same types as before. So those depend
// on the event alone: never on the clock, nor on the revisions that are remembered.
//
// An event's time goes on statements and calls, and little of it on JSON.parse.
// So what depends only on its stream and type is worked out once.

var start;

var FORMAT = 2;
var OWN_PREFIX = "detecting_tension_";
// The most characters of JSON that are parsed, and the most values in it.
var MAX_PARSED = 65536;
var MAX_VALUES = 4096;
// The work that one event may take besides. A name or a character is one step.
var MAX_STEPS = 6000;
var STEPS_PER_LOOKUP = 10;
var MAX_CORRELATION_ID = 1024;
var MAX_MISSED = 32;
var STREAMS_PER_GENERATION = 32768;
var MAX_CACHED_STREAMS = 4096;

var hasOwn = Object.prototype.hasOwnProperty;

var OBJECT_START = /^\ufeff?[ \t\r\n]*\{/;
var STRING_OR_NUMBER = /"([^"\\]*(?:\\.[^"\\]*)*)"|(-?\d[\d.eE+-]*)/g;
var BEFORE_VALUE = /[,[{]/g;
// The next two may also match inside a string, which only costs time.
// What the server's parser accepts though it is no JSON: [1,] and 1. and -01 and a NUL.
// It finds the end of one and looks back from there, since an attempt at each quote and comma is slow.
var NOT_JSON = /(?:[\]}]|-0\d|\.\D)(?<=,\s*[\]}]|(?:"\s*:|[,[])\s*(?:-0\d|-?\d+\.\D))|\x00/;
// A number that parsing may change: 1.0 and 1e0 and -0, or one with many digits.
var FRAGILE_NUMBER = /(?:"\s*:|[,[])\s*(?:-0|-?\d+[.eE]|-?\d{16})/;

// The last revision of each routed stream that was met lately. The state is written
// out after every event, so they are kept outside it, and a restart forgets them.
var revisions = new Map();
var olderRevisions = new Map();
// What was missed, until it can be saved in the state.
var newlyMissed = [];

// What the routes make of each stream name that was met lately.
var streams = new Map();

// The event in hand: its body and metadata as far as they are read, and the work done.
var current;

fromAll().when({
  $init: function () {
    revisions = new Map();
    olderRevisions = new Map();
    newlyMissed = [];
    return start ? { waiting: true } : {};
  },
  $any: function (state, event) {
    if (state.waiting) {
      if (event.streamId === start.stream && event.sequenceNumber >= start.revision) delete state.waiting;
      return;
    }
    var stream = streams.get(event.streamId) || examine(event.streamId);
    if (!stream.routed) return;
    noteRevision(event);
    var body = describe(event, stream);
    // common.js says why nothing may be emitted for such an event.
    if (event.metadataRaw && event.isJson && isCutShort(event.metadataRaw)) {
      if (body !== null) noteMissed(event.streamId, event.sequenceNumber, event.sequenceNumber, true);
      return;
    }
    if (newlyMissed.length > 0) saveMissed(state);
    if (body === null) return;

    // A reader that finds a gap before the first event has missed nothing: the rest follows again.
    if (!state.begun) {
      state.begun = true;
      body.first = true;
    }
    if (state.missed) {
      body.missed = state.missed;
      body.missedMore = state.missedMore;
      delete state.missed;
      delete state.missedMore;
    }
    emit(target, body.deferred ? "Deferred" : body.inputs[0].kind, body);
  },
});

// Streams

// Finds and caches, for each event type, the routes that read a stream, each with the
// node that its name gives, or "". The owner is the node whose own stream it is, or "".
function examine(name) {
  var stream = { routed: false, types: new Map(), owner: "" };
  var ownerRank = 0;
  for (var i = 0; i < routes.length; i++) {
    var route = routes[i];
    if (!name.startsWith(route.stream[0])) continue;
    var node = nodeIn(name, route.stream, route.prefix);
    if (node === null || (node !== "" && isReserved(name, route))) continue;
    stream.routed = true;
    if (!stream.types.has(route.type)) stream.types.set(route.type, { readers: [] });
    stream.types.get(route.type).readers.push({ route: route, node: node });
    if (route.ownerRank > ownerRank) {
      ownerRank = route.ownerRank;
      stream.owner = node;
    }
  }
  if (streams.size === MAX_CACHED_STREAMS) streams = new Map();
  streams.set(name, stream);
  return stream;
}

// A pattern such as {node}_staging must find no node in the server's streams or the service's.
function isReserved(stream, route) {
  return stream.startsWith("$") || (stream.startsWith(OWN_PREFIX) && !route.stream[0].startsWith(OWN_PREFIX));
}

// The id with which a pattern spells the text, or its beginning. A pattern is the parts
// around each {node}. The id is "" if there is no {node}, and null if the text differs.
function nodeIn(text, parts, prefix) {
  if (parts.length === 1) return (prefix ? text.startsWith(parts[0]) : text === parts[0]) ? "" : null;
  var from = parts[0].length;
  var length = prefix ? text.indexOf(parts[1], from) - from : (text.length - parts.join("").length) / (parts.length - 1);
  if (length < 1) return null;
  var node = text.substring(from, from + length);
  return (prefix ? text.startsWith(parts.join(node)) : text === parts.join(node)) ? node : null;
}

// Missed events

// The server hides some events from a script, such as one that is marked as JSON and
// is not. All that shows of it is a jump in its stream's revisions.
function noteRevision(event) {
  // A tombstone has the highest revision that there is.
  if (event.eventType === "$streamDeleted") return;
  var stream = event.streamId;
  var revision = event.sequenceNumber;
  var last = revisions.get(stream) ?? olderRevisions.get(stream);
  if (revisions.size === STREAMS_PER_GENERATION) {
    olderRevisions = revisions;
    revisions = new Map();
  }
  revisions.set(stream, revision);
  if (revision === 0 || last === revision - 1) return;

  // The server may keep the script's variables when it goes back to a checkpoint.
  var certain = last !== undefined && last < revision;
  noteMissed(stream, certain ? last + 1 : revision - 1, revision - 1, certain);
}

function noteMissed(stream, from, to, certain) {
  // One more than can be listed shows that there were more.
  if (newlyMissed.length <= MAX_MISSED) newlyMissed.push({ stream: stream, from: from, to: to, certain: certain });
}

// What was missed waits in the state for the next event that is emitted, so that a restart does not lose it.
function saveMissed(state) {
  var missed = (state.missed || []).concat(newlyMissed);
  newlyMissed = [];
  if (missed.length > MAX_MISSED) state.missedMore = true;
  state.missed = missed.slice(0, MAX_MISSED);
}

// Routing

// The body to emit for an event, or null if it gives no input.
function describe(event, stream) {
  var type = stream.types.get(event.eventType) || { readers: [] };
  var owner = stream.owner !== "" && event.eventType.startsWith("$") ? "" : stream.owner;
  current = { event: event, steps: 0 };
  try {
    var inputs = type.fixedInputs || match(type, owner);
    if (inputs.length === 0) return null;
    var body = { format: FORMAT, stream: event.streamId, revision: event.sequenceNumber, inputs: inputs };
    if (owner !== "") body.owner = owner;
    if (inputs[0].kind === "InTransitSet") body.correction = carried(event.bodyRaw || "");
    if (event.metadataRaw) addContext(body);
    return body;
  } catch (doubt) {
    return { format: FORMAT, stream: event.streamId, revision: event.sequenceNumber, deferred: true };
  }
}

function giveUp() {
  throw "deferred";
}

function spend(steps) {
  current.steps += steps;
  if (current.steps > MAX_STEPS) giveUp();
}

// For each node, the first route that matches decides. The node "" is every node.
function match(type, owner) {
  var readers = type.readers;
  var inputs = [];
  var unreadable = [];
  for (var i = 0; i < readers.length; i++) {
    var route = readers[i].route;
    var node = readers[i].node;
    if (i > 0 && isDecided(inputs, node)) continue;
    var cannotRead = (route.needsBody && !documentOf("body").root) || (route.needsMetadata && !documentOf("metadata").root);
    if (cannotRead) unreadable.push(node);
    else if (route.each) matchElements(inputs, route, node);
    else matchEvent(inputs, route, node);
  }
  for (var j = 0; j < unreadable.length; j++) {
    if (!isDecided(inputs, unreadable[j])) inputs.push(newInput("Unreadable", unreadable[j]));
  }
  if (owner !== "" && !isDecided(inputs, owner)) inputs.push(newInput("Unrouted", owner));
  // If nothing of the event was read, the next of its stream and type gives the same inputs.
  if (!current.body && !current.metadata) type.fixedInputs = inputs;
  return inputs;
}

function isDecided(inputs, node) {
  for (var i = 0; i < inputs.length; i++) {
    if (inputs[i].node === undefined || inputs[i].node === node) return true;
  }
  return false;
}

// The server leaves out a field that is undefined.
function newInput(kind, node, keys) {
  return { kind: kind, node: node || undefined, keys: keys };
}

function matchEvent(inputs, route, streamNode) {
  var node = meets(route, streamNode);
  if (node === null || (inputs.length > 0 && isDecided(inputs, node))) return;
  inputs.push(newInput(route.input, node, route.key ? [keyAt(route.key)] : undefined));
}

// Adds one input for each node that some elements of the route's array are for.
function matchElements(inputs, route, streamNode) {
  var array = follow(documentOf(route.each.source).root, route.each.names);
  if (!Array.isArray(array)) return;
  spend(array.length * (route.where.length + 2) * STEPS_PER_LOOKUP + inputs.length);
  // A node that an earlier route has decided gets no keys.
  var keysOf = new Map();
  for (var i = 0; i < inputs.length; i++) keysOf.set(inputs[i].node, []);
  for (var index = 0; index < array.length; index++) {
    var node = meets(route, streamNode, index);
    if (node === null) continue;
    if (!keysOf.has(node)) {
      var input = newInput(route.input, node, []);
      keysOf.set(node, input.keys);
      inputs.push(input);
    }
    keysOf.get(node).push(route.key ? keyAt(route.key, index) : "");
  }
}

// The node for which the event, or its element at the index, meets a route's
// conditions. A condition may be the first to give one. It is null if one is not met.
function meets(route, node, index) {
  for (var i = 0; i < route.where.length; i++) {
    var text = textAt(route.where[i].path, index);
    var named = text === undefined ? null : nodeIn(text, route.where[i].equals, false);
    if (named === null) return null;
    if (named === "") continue;
    named = carried(named);
    if (node !== "" && node !== named) return null;
    node = named;
  }
  return node;
}

function keyAt(path, index) {
  return carried(textAt(path, index) ?? "");
}

// The server's own copy of a correlation id is altered if it looks like a number or a date.
function addContext(body) {
  var metadata = documentOf("metadata").root;
  if (metadata === null) return;
  if (isContext(metadata.$correlationId)) body.correlationId = metadata.$correlationId;
  for (var i = 0; i < TRACE_FIELDS.length; i++) {
    var value = metadata[TRACE_FIELDS[i]];
    if (value === undefined || !isContext(value)) continue;
    body.trace = body.trace || {};
    body.trace[TRACE_FIELDS[i]] = value;
  }
}

function isContext(value) {
  return typeof value === "string" && value.length <= MAX_CORRELATION_ID && isWhole(value);
}

// JSON

// The text of the string, number or boolean at a path, as it is written. Otherwise undefined.
function textAt(path, index) {
  var document = documentOf(path.source);
  var value = valueAt(document.root, path, index);
  if (typeof value === "string") return value;
  if (typeof value === "boolean") return String(value);
  if (typeof value !== "number") return undefined;
  if (document.quoted === undefined) document.quoted = quoteNumbers(document.text);
  return document.quoted === null ? String(value) : valueAt(document.quoted, path, index);
}

// Parsing rounds a number and forgets how it was written. If that may have happened,
// this parses the text again with every number as a string. Otherwise it gives null.
function quoteNumbers(text) {
  if (!FRAGILE_NUMBER.test(text)) return null;
  spend(text.length);
  return JSON.parse(text.replace(STRING_OR_NUMBER, '"$1$2"'));
}

function valueAt(root, path, index) {
  return follow(path.array ? follow(root, path.array)[index] : root, path.names);
}

function follow(value, names) {
  for (var i = 0; i < names.length; i++) {
    if (typeof value !== "object" || value === null || Array.isArray(value)) return undefined;
    value = hasOwn.call(value, names[i]) ? value[names[i]] : memberInAnyCase(value, names[i]);
  }
  return value;
}

// Engines differ on the case of letters outside ASCII, and a parsed object does not
// show which of two spellings came last. Both are left to the service.
function memberInAnyCase(object, name) {
  var spellings = Object.keys(object);
  spend(spellings.length);
  var found;
  for (var i = 0; i < spellings.length; i++) {
    var spelling = spellings[i];
    if (spelling.length !== name.length) continue;
    spend(STEPS_PER_LOOKUP);
    if (NOT_ASCII.test(spelling + name)) giveUp();
    if (spelling.toLowerCase() !== name.toLowerCase()) continue;
    if (found !== undefined) giveUp();
    found = object[spelling];
  }
  return found;
}

// The "body" or the "metadata" of the event in hand, parsed once. Its root is null if it is no JSON object.
function documentOf(source) {
  if (!current[source]) current[source] = parse(source === "body" ? current.event.bodyRaw || "" : current.event.metadataRaw || "{}");
  return current[source];
}

// The server's parser refuses some JSON, such as any that nests deeper than 64. It
// then throws, so the event is deferred rather than called unreadable.
function parse(text) {
  if (!OBJECT_START.test(text)) return { root: null };
  // On text that ends inside a \u escape, the parser fails in a way that no script can catch.
  if (text.length > MAX_PARSED || !text.trimEnd().endsWith("}") || NOT_JSON.test(text)) giveUp();
  // A value takes at least two characters, so short text needs no counting.
  if (text.length > 2 * MAX_VALUES && text.length - text.replace(BEFORE_VALUE, "").length > MAX_VALUES) giveUp();
  if (text.startsWith("\ufeff")) text = text.substring(1);
  return { text: text, root: JSON.parse(text) };
}

// Text that may be emitted. The service sees broken text as it was written, and the script does not.
function carried(text) {
  spend(text.length);
  if (!isWhole(text)) giveUp();
  return text;
}
