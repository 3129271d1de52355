// The junction: merges a node's upstream events into one stream of inputs, in
// commit order. The installer puts two variables above this text:
//
//   target  the input stream's name
//   routes  [{stream, prefix, type, where: [{path, equals}], input}]
//
// The server stamps each emitted event with its origin's position ($c, $p) and
// id ($causedBy). Nothing here may throw, since that stops the projection: so
// it reads bodyRaw and metadataRaw, never body or metadata.

fromAll().when({
  $init: function () {
    return { begun: false };
  },
  $any: function (state, event) {
    var kind = match(event);
    if (kind === null) return;

    var input = { format: 1, stream: event.streamId, revision: event.sequenceNumber };
    // The server's own copy of this id is altered if it looks like a number or a date.
    var id = member(object(event.metadataRaw), "$correlationId");
    if (typeof id === "string" && id.length <= 1024 && wellFormed(id)) input.correlationId = id;
    // A reader that finds a gap before this one has missed nothing: the rest follows again.
    if (!state.begun) state.begun = input.first = true;
    emit(target, kind, input);
  },
});

// The first route that matches decides.
function match(event) {
  var kind = null;
  var type = event.eventType;
  for (var i = 0; i < routes.length; i++) {
    var route = routes[i];
    if (route.type !== type || !reads(route, event.streamId)) continue;
    if (route.where.length === 0) return route.input;

    var body = object(event.bodyRaw);
    if (body === null) kind = "Unreadable";
    else if (meets(route.where, body, event.bodyRaw)) return route.input;
  }
  return kind;
}

function reads(route, stream) {
  return (route.prefix ? stream.substring(0, route.stream.length) : stream) === route.stream;
}

function meets(conditions, body, raw) {
  for (var i = 0; i < conditions.length; i++) {
    var path = conditions[i].path;
    var equals = conditions[i].equals;
    var value = path.reduce(member, body);
    // Parsing rounds a number and forgets how it was written: read it again as text.
    if (typeof value === "number" && value === Number(equals)) value = path.reduce(member, object(quoteNumbers(raw)));
    if (typeof value === "boolean") value = String(value);
    if (value !== equals) return false;
  }
  return true;
}

function quoteNumbers(json) {
  return json.replace(/"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g, function (token) {
    return token.charAt(0) === '"' ? token : '"' + token + '"';
  });
}

// Half a surrogate pair cannot be written as UTF-8.
function wellFormed(text) {
  try {
    encodeURIComponent(text);
    return true;
  } catch (error) {
    return false;
  }
}

// A JSON object, with or without a BOM; anything else gives null.
function object(raw) {
  if (!raw) return null;
  try {
    if (raw.charCodeAt(0) === 0xfeff) raw = raw.substring(1);
    // The server's parser takes these two separators for the end of a string.
    if (raw.indexOf("\u2028") >= 0 || raw.indexOf("\u2029") >= 0) raw = raw.split("\u2028").join("\\u2028").split("\u2029").join("\\u2029");
    var value = JSON.parse(raw);
    return isObject(value) ? value : null;
  } catch (error) {
    return null;
  }
}

function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function member(value, key) {
  return isObject(value) && Object.prototype.hasOwnProperty.call(value, key) ? value[key] : undefined;
}
