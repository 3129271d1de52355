package junction

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// byteOrderMark is what some .NET writers put before JSON.
const byteOrderMark = "\ufeff"

// maxRecursiveCheck is the length of the longest text that gjson validates. It is
// the faster, but recurses as deep as the text nests.
const maxRecursiveCheck = 4096

// upstreamEvent is the JSON of an event. The text that it gives out may share
// memory with the record, so what is kept must be copied.
type upstreamEvent struct{ body, metadata document }

func newUpstreamEvent(record eventlog.Record) upstreamEvent {
	event := upstreamEvent{body: document{data: record.Data}, metadata: document{data: record.Metadata}}
	if len(record.Metadata) == 0 {
		// Many events have no metadata. That is not unreadable: it has no fields.
		event.metadata = document{checked: true, object: "{}"}
	}
	return event
}

// document is a body or metadata. It is validated when it is first needed, and only then.
type document struct {
	data    []byte
	checked bool
	// object is the text of the JSON object, or empty if the data is none.
	object string
}

func (d *document) readable() bool {
	if !d.checked {
		d.checked = true
		data := bytes.TrimLeft(bytes.TrimPrefix(d.data, []byte(byteOrderMark)), " \t\r\n")
		if bytes.HasPrefix(data, []byte("{")) && valid(data) {
			// A copy would double the memory that a large event takes.
			d.object = unsafe.String(unsafe.SliceData(data), len(data))
		}
	}
	return d.object != ""
}

func (d *document) root() gjson.Result {
	if !d.readable() {
		return gjson.Result{}
	}
	return gjson.Result{Type: gjson.JSON, Raw: d.object}
}

func valid(data []byte) bool {
	if len(data) > maxRecursiveCheck {
		return json.Valid(data)
	}
	return gjson.ValidBytes(data)
}

// source is the document that a path leads into, unless it begins at an element.
func (e *upstreamEvent) source(path Path) *document {
	if path.inMetadata() {
		return &e.metadata
	}
	return &e.body
}

// value follows a path from the metadata, from the element if there is one, or from the body.
func (e *upstreamEvent) value(element *gjson.Result, path Path) gjson.Result {
	var value gjson.Result
	switch {
	case path.inMetadata():
		value = e.metadata.root()
		path = path[1:]
	case element == nil:
		value = e.body.root()
	case path[0] == elementItself:
		return *element
	default:
		value = *element
	}
	for _, name := range path {
		value = member(value, name)
	}
	return value
}

// rulesOut is a shortcut for the many events that are another node's: JSON
// without escapes can only hold text that it spells out.
func (e *upstreamEvent) rulesOut(condition Condition) bool {
	object := e.source(condition.Path).object
	return condition.open == nil && !strings.Contains(object, condition.Equals) && !strings.Contains(object, `\`)
}

// context returns what passes from the event's metadata to an output. These names must be spelt exactly.
func (e *upstreamEvent) context() (correlationID string, trace input.Trace) {
	if len(e.metadata.data) == 0 {
		return "", input.Trace{}
	}
	e.metadata.root().ForEach(func(name, field gjson.Result) bool {
		switch name.Str {
		case "$correlationId":
			correlationID = field.Str
		case "traceparent":
			trace.TraceParent = field.Str
		case "tracestate":
			trace.TraceState = field.Str
		case "$traceId":
			trace.TraceID = field.Str
		case "$spanId":
			trace.SpanID = field.Str
		}
		return true
	})
	return input.Correlation(correlationID), trace.Bounded()
}

// member returns the field with exactly that name or, failing that, with the name
// in another letter case. Of several it takes the last, as JSON.parse does.
func member(object gjson.Result, name string) (found gjson.Result) {
	if !object.IsObject() {
		return found
	}
	exact := false
	object.ForEach(func(spelling, field gjson.Result) bool {
		if spelling.Str == name {
			found = field
			exact = true
		} else if !exact && strings.EqualFold(spelling.Str, name) {
			found = field
		}
		return true
	})
	return found
}

// scalarText returns the text of a string, or a number or boolean as it is written.
func scalarText(value gjson.Result) (string, bool) {
	switch value.Type {
	case gjson.String:
		return value.Str, true
	case gjson.Number, gjson.True, gjson.False:
		return value.Raw, true
	}
	return "", false
}

// keyOf returns the key that a value stands for, or nothing if it is no scalar.
func keyOf(value gjson.Result) string {
	text, _ := scalarText(value)
	if strings.ContainsRune(text, utf8.RuneError) {
		// "\ud800" and "\ud801" are both read as U+FFFD, which would make one a repeat of the other.
		text = "\ufffd" + value.Raw
	}
	return input.Key(text)
}
