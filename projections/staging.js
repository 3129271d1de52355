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
var TRACE_KEYS = ["traceparent", "tracestate", "$traceId", "$spanId"];

// What the server's parser accepts outside a string though it is no JSON: [1,] and 1. and -01.
var NOT_JSON = /,\s*[\]}]|[:,[]\s*-0\d|\d\.\D/;
// A double holds any number of up to 15 digits and a small exponent. These are the others.
var LONG_NUMBER = /\d[\d.]{15,}(?:[eE][+-]?\d+)?|\d[\d.]*[eE][+-]?\d{3,}/g;

fromAll().when({
  $any: function (state, event) {
    if (is(event, sources.outputs, sources.outputType, from.outputs)) {
      emit(target, "Stage", stage(event.bodyRaw || ""), traceOf(event));
    }
    // The time limit is checked between statements, so the emit that may be large comes last.
    if (is(event, sources.requests, "Receptioned", from.requests)) {
      emit(target, "Package", pack(event.bodyRaw || ""), traceOf(event));
    }
  },
});

function is(event, stream, type, firstRevision) {
  return event.streamId === stream && event.eventType === type && event.sequenceNumber >= firstRevision;
}

function stage(raw) {
  // The memory is of no use here, and may make an output too long to parse.
  var last = parseObject(raw.replace(/"memory":"[^"\\]*"/, '"memory":""'), MAX_BODY).lastStaged;
  if (!last || !isIntactString(last.stream) || !Number.isSafeInteger(last.revision) || last.revision < 0) {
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
  for (var i = 0; i < TRACE_KEYS.length; i++) {
    var value = metadata[TRACE_KEYS[i]];
    if (isIntactString(value)) trace[TRACE_KEYS[i]] = value;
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

// Bytes that were not UTF-8 have become U+FFFD, and half a surrogate pair cannot be emitted.
function isIntactString(value) {
  if (typeof value !== "string" || value.includes("\ufffd")) return false;
  try {
    encodeURIComponent(value);
    return true;
  } catch (halfAPair) {
    return false;
  }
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
