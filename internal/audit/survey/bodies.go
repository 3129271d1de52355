package survey

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

// This file looks into the events in which a route does not find what it tests.

const (
	// maxSearches is how many events are searched for each route, and maxSearchedBytes how large a body may be for that.
	maxSearches      = 32
	maxSearchedBytes = 256 << 10
	// maxDepth is how deep a search goes.
	maxDepth     = 8
	metadataRoot = "$metadata"
)

// bodies is what the events that a route does not match have shown.
type bodies struct {
	// fitting is set by an event that has every path that the route tests.
	fitting bool
	// differing is the condition that such events fail, and values are what they hold instead.
	differing junction.Condition
	values    names

	// missing is a path that the other events lack, and shape says what they are like.
	missing junction.Path
	shape   string
	// mended is a route that would read them, if one was found.
	mended *junction.Entry
	// movedKey is where a matching event has the name of the route's key.
	movedKey junction.Path
	searches int
}

func hasPaths(entry *junction.Entry, record eventlog.Record) bool {
	return missingPath(entry, record) == nil
}

// missingPath returns the first path that the route needs and the event lacks.
func missingPath(entry *junction.Entry, record eventlog.Record) junction.Path {
	if entry.Each != nil {
		elements := junction.Entry{Each: entry.Each}
		if hasElement, _ := elements.Test(record); !hasElement {
			return entry.Each
		}
	}
	for _, condition := range entry.Where {
		if _, found := entry.Found(record, condition.Path); !found {
			return condition.Path
		}
	}
	return nil
}

func (b *bodies) examine(entry *junction.Entry, record eventlog.Record, node string) {
	missing := missingPath(entry, record)
	if missing == nil {
		b.fitting = true
		b.addValues(entry, record)
		return
	}
	if b.fitting || b.mended != nil || b.searches == maxSearches {
		return
	}
	b.searches++
	fields := fieldsOf(record)
	// A block that takes no proposal has an empty array, which is nobody's fault.
	isEmptyArray := func(f field) bool { return f.isEmptyArray && strings.EqualFold(f.path.String(), entry.Each.String()) }
	if entry.Each != nil && slices.ContainsFunc(fields, isEmptyArray) {
		return
	}
	b.missing = missing
	b.shape = shapeOf(record.Data, fields)
	b.mended = mend(entry, record, fields, node)
}

func (b *bodies) addValues(entry *junction.Entry, record eventlog.Record) {
	for _, condition := range entry.Where {
		value, _ := entry.Found(record, condition.Path)
		if value == condition.Equals || condition.Equals == placeholder {
			continue
		}
		if b.differing.Path == nil {
			b.differing = condition
		}
		if slices.Equal(b.differing.Path, condition.Path) {
			b.values.add(value)
		}
	}
}

func (b *bodies) examineKey(entry *junction.Entry, record eventlog.Record, node string) {
	if b.movedKey != nil || b.searches == maxSearches {
		return
	}
	b.searches++
	fields := fieldsOf(record)
	b.shape = shapeOf(record.Data, fields)
	found, ok := locate(fields, entry.Key, "", node)
	if ok && strings.EqualFold(found.each.String(), entry.Each.String()) {
		b.movedKey = found.path
	}
}

// field is a value in an event that a route could test.
type field struct {
	// path leads from an element of the array at each, if that is set.
	each, path   junction.Path
	text         string
	isEmptyArray bool
}

// isOutOfReach reports a field that holds no value, or whose names cannot be written in a path.
func (f field) isOutOfReach() bool {
	isUnwritable := func(name string) bool { return name == "" || name != "." && strings.ContainsAny(name, ".[]{}") }
	return f.isEmptyArray || slices.ContainsFunc(slices.Concat(f.each, f.path), isUnwritable)
}

// fieldsOf lists the fields of the body and then of the metadata. Of an array it takes the first element.
func fieldsOf(record eventlog.Record) []field {
	fields := appendFields(nil, field{}, parse(record.Data))
	return appendFields(fields, field{path: junction.Path{metadataRoot}}, parse(record.Metadata))
}

// parse returns a JSON object of a size that is worth searching, or else nothing.
func parse(data []byte) gjson.Result {
	data = trim(data)
	if len(data) > maxSearchedBytes || !isObject(data) {
		return gjson.Result{}
	}
	return gjson.ParseBytes(data)
}

func trim(data []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff"))) }

func isObject(data []byte) bool { return bytes.HasPrefix(data, []byte("{")) && json.Valid(data) }

func appendFields(fields []field, at field, value gjson.Result) []field {
	switch {
	case !value.Exists(), value.Type == gjson.Null, len(at.path) > maxDepth:
		return fields
	case value.IsObject():
		value.ForEach(func(name, member gjson.Result) bool {
			fields = appendFields(fields, field{each: at.each, path: append(slices.Clip(at.path), name.Str)}, member)
			return true
		})
		return fields
	case !value.IsArray():
		at.text = value.String()
		if at.path == nil {
			at.path = junction.Path{"."}
		}
		return append(fields, at)
	case at.each != nil:
		return fields // A route goes through one array at most.
	case !value.Get("0").Exists():
		at.isEmptyArray = true
		return append(fields, at)
	}
	return appendFields(fields, field{each: at.path}, value.Get("0"))
}

// locate finds the field that a path was meant for: the one whose path ends most
// like it or, failing that, the one that holds the node's id where that is wanted.
func locate(fields []field, path junction.Path, wanted, node string) (field, bool) {
	fields = slices.DeleteFunc(slices.Clone(fields), field.isOutOfReach)
	var best field
	bestShared := 0
	for _, candidate := range fields {
		shared := sharedEnd(slices.Concat(candidate.each, candidate.path), path)
		if shared > bestShared {
			best = candidate
			bestShared = shared
		}
	}
	if bestShared > 0 {
		return best, true
	}
	holder := slices.IndexFunc(fields, func(f field) bool { return f.text == wanted })
	if holder < 0 || !namesNode(wanted, node) {
		return field{}, false
	}
	return fields[holder], true
}

// sharedEnd counts the names in which two paths end alike.
func sharedEnd(a, b junction.Path) int {
	shared := 0
	for shared < min(len(a), len(b)) && bare(a[len(a)-1-shared]) == bare(b[len(b)-1-shared]) {
		shared++
	}
	return shared
}

// mend returns the route with its paths moved to where the event has them, or nil if that does not make it fit.
func mend(entry *junction.Entry, record eventlog.Record, fields []field, node string) *junction.Entry {
	mended := *entry
	mended.Where = slices.Clone(entry.Where)
	for i, condition := range entry.Where {
		found, ok := locate(fields, condition.Path, condition.Equals, node)
		if !ok {
			return nil
		}
		mended.Where[i].Path = found.path
		if found.path[0] != metadataRoot {
			mended.Each = found.each
		}
	}
	if len(entry.Where) == 0 {
		inArray := slices.IndexFunc(fields, func(f field) bool { return f.each != nil })
		if inArray < 0 {
			return nil
		}
		mended.Each = fields[inArray].each
	}
	key, hasKey := locate(fields, entry.Key, "", node)
	if hasKey && slices.Equal(key.each, mended.Each) {
		mended.Key = key.path
	}
	if !hasPaths(&mended, record) {
		return nil
	}
	return &mended
}

// shapeOf says what a body is like, in words that follow "the body".
func shapeOf(data []byte, fields []field) string {
	data = trim(data)
	switch {
	case len(data) == 0:
		return "is empty"
	case len(data) > maxSearchedBytes:
		return fmt.Sprintf("has %d bytes, which is too many to search", len(data))
	case isObject(data):
		return shapeOfObject(fields)
	case !utf8.Valid(data) || bytes.ContainsRune(data, 0):
		return "is binary"
	}
	text := string(data)
	_ = json.Unmarshal(data, &text) // What is no JSON string stays as it is.
	if encoding := encodingOf(text); encoding != "" {
		return "is " + encoding
	}
	if json.Valid(data) {
		return "is JSON, but no object"
	}
	return "is not JSON"
}

func shapeOfObject(fields []field) string {
	var paths names
	for _, f := range fields {
		if f.each == nil && f.path[0] == metadataRoot {
			continue
		}
		path := slices.Concat(f.each, f.path).String()
		if encoding := encodingOf(f.text); encoding != "" {
			return fmt.Sprintf("is an envelope whose field %.200q is %s", path, encoding)
		}
		paths.add(path)
	}
	if len(paths) == 0 {
		return "has no fields"
	}
	return "has the fields " + paths.String()
}

// encodingOf says how a JSON object is hidden in a text, if one is.
func encodingOf(text string) string {
	if isObject(trim([]byte(text))) {
		return "JSON that is encoded twice"
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
	if err == nil && isObject(trim(decoded)) {
		return "JSON in base64"
	}
	return ""
}
