package junction

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// This file and projections/junction.js must give the same answers.

// Match returns the input that an upstream event is, if it is one. Its kind is
// [input.Unreadable] if no route matches and one could not read the body. A
// record with no stream, which only a file has, is routed by its type alone.
func (t *Table) Match(record eventlog.Record) (input.Input, bool) {
	var kind input.Kind
	for i := range t.entries {
		entry := &t.entries[i]
		if entry.Type != record.Type || !entry.Reads(record.Stream) && (record.Stream != "" || i >= t.given) {
			continue
		}
		if holds, readable := entry.Test(record.Data); holds {
			kind = entry.Input
			break
		} else if !readable {
			kind = input.Unreadable
		}
	}
	if kind == "" {
		return input.Input{}, false
	}
	return input.Input{
		Kind:          kind,
		Origin:        record.Locator(),
		ID:            record.ID,
		CorrelationID: correlationID(record.Metadata),
		Created:       record.Created,
	}, true
}

// Reads reports whether the entry reads the stream.
func (e *Entry) Reads(stream string) bool {
	return stream == e.Stream || e.Prefix && strings.HasPrefix(stream, e.Stream)
}

// Test reports whether a body meets the entry's conditions, and whether it
// could be read. An entry without conditions does not read it.
func (e *Entry) Test(data []byte) (holds, readable bool) {
	if len(e.Where) == 0 {
		return true, true
	}
	// Most bodies are another node's. Without escapes, one can only hold text that it spells out.
	if !bytes.Contains(data, []byte(e.Where[0].Equals)) && bytes.HasPrefix(data, []byte("{")) && bytes.IndexByte(data, '\\') < 0 {
		return false, valid(data)
	}
	body, readable := object(data)
	for _, condition := range e.Where {
		if text, ok := condition.text(body); !ok || text != condition.Equals {
			return false, readable
		}
	}
	return true, true
}

// Found returns the text that a body holds at the condition's path.
func (c Condition) Found(data []byte) (string, bool) {
	body, _ := object(data)
	return c.text(body)
}

func (c Condition) text(value gjson.Result) (string, bool) {
	for _, key := range c.Path {
		value = member(value, key)
	}
	if value.Type == gjson.String {
		return value.Str, true
	}
	return value.Raw, value.Type == gjson.Number || value.IsBool()
}

func correlationID(metadata []byte) string {
	fields, _ := object(metadata)
	return input.Correlation(member(fields, "$correlationId").Str)
}

// object reads a JSON object, with or without the BOM that .NET writers add.
func object(data []byte) (gjson.Result, bool) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if !valid(data) {
		return gjson.Result{}, false
	}
	value := gjson.ParseBytes(data)
	return value, value.IsObject()
}

// valid is fastest by gjson, but gjson recurses as deep as the text nests, so it gets only short ones.
func valid(data []byte) bool {
	if len(data) > 4096 {
		return json.Valid(data)
	}
	return gjson.ValidBytes(data)
}

// member takes the last of repeated keys, as JSON.parse does.
func member(value gjson.Result, key string) (found gjson.Result) {
	if value.IsObject() {
		value.ForEach(func(name, field gjson.Result) bool {
			if name.Str == key {
				found = field
			}
			return true
		})
	}
	return found
}
