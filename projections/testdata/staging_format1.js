// The staging junction: merges a node's outputs and its clients' requests into
// the staging pipeline's input, in commit order. The installer puts above this text:
//
//   sources  {outputs, outputType, requests}: two streams, and the type of an output
//   target   the input stream's name
//   from     {outputs, requests}: the first revision of each that no earlier junction has passed on
//
// Nothing here may throw or run long, since either stops the projection.

fromAll().when({
  $any: function (state, event) {
    if (is(event, sources.outputs, sources.outputType, from.outputs)) emit(target, "Stage", { tag: "Stage" });
    // The time limit is checked between statements, so the emit that may be large comes last.
    if (is(event, sources.requests, "Receptioned", from.requests)) emit(target, "Package", pack(event.bodyRaw || ""));
  },
});

function is(event, stream, type, first) {
  return event.streamId === stream && event.eventType === type && event.sequenceNumber >= first;
}

// emit takes no text, only values, and writes every number as a double. So a
// body that it could alter is passed on whole, as a string, in place of contents.
function pack(raw) {
  try {
    if (raw.length <= 65536 && survives(raw)) {
      // The server's parser takes these two separators for the end of a string.
      var body = JSON.parse(raw.replace(/^\ufeff/, "").replace(/\u2028/g, "\\u2028").replace(/\u2029/g, "\\u2029"));
      if (body.contents !== undefined) return { tag: "Package", contents: body.contents };
    }
  } catch (notJSON) {}
  return { tag: "Package", raw: raw };
}

function survives(raw) {
  // Without escaped quotes every string is a plain run, and an escaped surrogate that is left is half a pair.
  var plain = raw.replace(/\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\[^u]/g, "");
  if (/\\u[dD][89a-fA-F]/.test(plain)) return false;
  // A double holds any number of up to 15 digits and a small exponent.
  var doubtful = plain.replace(/"[^"]*"/g, "").match(/\d[\d.]{15,}(?:[eE][+-]?\d+)?|\d[\d.]*[eE][+-]?\d{3,}/g) || [];
  return doubtful.length <= 1000 && doubtful.every(exact);
}

function exact(text) {
  var number = Number(text);
  if (/^\d+$/.test(text)) return number <= Number.MAX_SAFE_INTEGER;
  return text.length <= 400 && digits(String(number)) === digits(text);
}

function digits(text) {
  return text.replace(/[eE].*|\./g, "").replace(/^0+|0+$/g, "");
}
