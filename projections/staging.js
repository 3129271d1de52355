// The staging junction: merges a node's outputs and its clients' requests into
// the staging pipeline's input, in commit order. The installer puts above this text:
//
//   sources  {outputs, outputType, requests}: two streams, and the type of an output
//   target   the input stream's name
//   from     {outputs, requests}: the first revision of each to pass on
//
// Nothing here may throw or run long, since either stops the projection.

// The most characters of a body, and of metadata, that are parsed.
var MAX_BODY = 65536;
var MAX_METADATA = 16384;
// The most long numbers of one body that are checked, and the most characters of each.
var MAX_LONG_NUMBERS = 1000;
var MAX_NUMBER_LENGTH = 400;
// The most events that wait at once. Together they may be as long as one body.
var MAX_WAITING = 100;

// What the server's parser accepts outside a string though it is no JSON: [1,] and 1. and -01.
var NOT_JSON = /,\s*[\]}]|[:,[]\s*-0\d|\d\.\D/;
// A double holds any number of up to 15 digits and a small exponent. These are the others.
var LONG_NUMBER = /\d[\d.]{15,}(?:[eE][+-]?\d+)?|\d[\d.]*[eE][+-]?\d{3,}/g;

// Nothing may be emitted for an event whose metadata is cut short: see common.js.
// It waits here, and is passed on with the next event of any stream. The state may
// not change for it either, so a restart can forget it. The next Package then says so.
var waiting = [];
var waitingSize = 0;

fromAll().when({
  $init: function () {
    return { nextRequest: from.requests };
  },
  $any: function (state, event) {
    var isSource = event.streamId === sources.outputs || event.streamId === sources.requests;
    if (!isSource && waiting.length === 0) return;
    if (event.metadataRaw && event.isJson && isCutShort(event.metadataRaw)) {
      if (isSource) wait(event);
      return;
    }
    for (var i = 0; i < waiting.length; i++) passOn(state, waiting[i]);
    waiting = [];
    waitingSize = 0;
    passOn(state, event);
  },
});

function wait(event) {
  var size = (event.bodyRaw || "").length;
  var isFull = waiting.length === MAX_WAITING || (waiting.length > 0 && waitingSize + size > MAX_BODY);
  if (isFull) return;
  waiting.push({ streamId: event.streamId, eventType: event.eventType, sequenceNumber: event.sequenceNumber, bodyRaw: event.bodyRaw });
  waitingSize += size;
}

function passOn(state, event) {
  var revision = event.sequenceNumber;
  if (event.streamId === sources.outputs && event.eventType === sources.outputType && revision >= from.outputs) {
    emit(target, "Stage", stage(event.bodyRaw || ""), traceOf(event));
  }
  if (event.streamId !== sources.requests || revision < from.requests) return;
  if (event.eventType !== "Receptioned") {
    // After a jump in the revisions, nextRequest stays behind for the next Package to report.
    if (revision === state.nextRequest) state.nextRequest++;
    return;
  }
  var body = pack(event.bodyRaw || "");
  if (revision > state.nextRequest) body.missed = { from: state.nextRequest, to: revision - 1 };
  state.nextRequest = revision + 1;
  // The time limit is checked between statements, so the emit that may be large comes last.
  emit(target, "Package", body, traceOf(event));
}

function stage(raw) {
  // The memory is of no use here, and may make an output too long to parse.
  var last = parseObject(raw.replace(/"memory":"[^"\\]*"/, '"memory":""'), MAX_BODY).lastStaged;
  if (!last || !isWholeString(last.stream) || !Number.isSafeInteger(last.revision) || last.revision < 0) {
    return { tag: "Stage" };
  }
  return { tag: "Stage", lastStaged: { stream: last.stream, revision: last.revision } };
}

// emit takes no text, only values, and writes every number as a double. So a
// body that it could alter is passed on whole, as a string, in place of contents.
function pack(raw) {
  var contents = raw.length <= MAX_BODY && survivesParsing(raw) ? parseObject(raw, MAX_BODY).contents : undefined;
  if (contents === undefined) return { tag: "Package", raw: raw };
  return { tag: "Package", contents: contents };
}

function traceOf(event) {
  var metadata = parseObject(event.metadataRaw || "", MAX_METADATA);
  var trace = {};
  for (var i = 0; i < TRACE_FIELDS.length; i++) {
    var value = metadata[TRACE_FIELDS[i]];
    if (isWholeString(value)) trace[TRACE_FIELDS[i]] = value;
  }
  return trace;
}

// The object that the text spells, or an empty one.
function parseObject(text, maxLength) {
  // On text that ends inside a \u escape, the server's parser fails in a way that no script can catch.
  if (text.length > maxLength || !text.trimEnd().endsWith("}")) return {};
  try {
    // That parser also takes these two separators for the end of a string.
    return JSON.parse(text.replace(/^\ufeff/, "").replace(/\u2028/g, "\\u2028").replace(/\u2029/g, "\\u2029"));
  } catch (notJSON) {
    return {};
  }
}

function isWholeString(value) {
  return typeof value === "string" && isWhole(value);
}

function survivesParsing(raw) {
  // Without escaped quotes every string is a plain run, and an escaped surrogate that is left is half a pair.
  var plain = raw.replace(/\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\[^u]/g, "");
  if (/\\u[dD][89a-fA-F]/.test(plain)) return false;
  var outsideStrings = plain.replace(/"[^"]*"/g, '""');
  if (NOT_JSON.test(outsideStrings)) return false;
  var longNumbers = outsideStrings.match(LONG_NUMBER) || [];
  return longNumbers.length <= MAX_LONG_NUMBERS && longNumbers.every(fitsADouble);
}

function fitsADouble(text) {
  var number = Number(text);
  if (/^\d+$/.test(text)) return number <= Number.MAX_SAFE_INTEGER;
  return text.length <= MAX_NUMBER_LENGTH && significantDigits(String(number)) === significantDigits(text);
}

function significantDigits(text) {
  return text.replace(/[eE].*|\./g, "").replace(/^0+|0+$/g, "");
}
