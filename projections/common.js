
// This text follows both junction.js and staging.js.

var TRACE_FIELDS = ["traceparent", "tracestate", "$traceId", "$spanId"];

var NOT_ASCII = /[^\x00-\x7f]/;
var LOOSE_OBJECT_START = /^[\s\x00\x85]*\{/;
var STRING = /"[^"\\]*(?:\\.[^"\\]*)*"?/g;
// The most characters of metadata in which braces are counted.
var MAX_COUNTED = 65536;

// When a script emits or changes its state for an event that is marked as JSON, the
// server looks through the event's metadata. If that is an object which is never closed,
// the server faults the projection, and again at each restart. So a script must do
// neither for such an event.
function isCutShort(metadata) {
  if (!LOOSE_OBJECT_START.test(metadata)) return false;
  if (!metadata.trimEnd().endsWith("}")) return true;
  if (metadata.length > MAX_COUNTED || metadata.lastIndexOf("{") === 0) return false;
  var bare = metadata.replace(STRING, "");
  return bare.split("{").length > bare.split("}").length;
}

// Bytes that were not UTF-8 have become U+FFFD, and half a surrogate pair cannot be encoded.
function isWhole(text) {
  if (!NOT_ASCII.test(text)) return true;
  try {
    encodeURIComponent(text);
    return !text.includes("\ufffd");
  } catch (error) {
    return false;
  }
}
