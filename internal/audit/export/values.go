package export

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// unquote gives the text of a JSON string, and any other value as it is.
func unquote(value []byte) []byte {
	if len(value) == 0 || value[0] != '"' {
		return value
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	// The decoder has checked the escapes, and broken text is mended.
	text, _ := jsontext.AppendUnquote(nil, value)
	return text
}

// parseWhole reads 4, "4", a BigInt's "4n", and the 4.0 that a data frame writes in a column with gaps.
func parseWhole(value []byte) (uint64, bool) {
	text := unquote(value)
	if number, err := strconv.ParseUint(string(text), 10, 64); err == nil {
		return number, true
	}
	digits := bytes.TrimSuffix(bytes.TrimSpace(text), []byte("n"))
	digits = bytes.TrimSuffix(digits, []byte(".0"))
	number, err := strconv.ParseUint(string(digits), 10, 64)
	if err != nil {
		return 0, false
	}
	return number, true
}

// parseRevision also reads a number in an object of its own, as older Java
// clients have it. .NET's is private, so its serializers leave that object empty.
func parseRevision(key key, value jsontext.Value) (revision uint64, given bool, err error) {
	number := []byte(value)
	if value.Kind() == '{' {
		members := gjson.GetBytes(value, "@values").Array()
		if len(members) == 0 {
			return 0, false, nil
		}
		if len(members) == 1 {
			number = []byte(members[0].Raw)
		}
	}
	revision, given = parseWhole(number)
	if !given {
		return 0, false, fmt.Errorf("%.40q must be a whole number from 0, not %.40q", key.name, value)
	}
	return revision, true, nil
}

// parseOffset reads one half of a position. Where the server does not know it,
// clients give -1 or the largest unsigned number, and this gives 0.
func parseOffset(value []byte) uint64 {
	offset, _ := parseWhole(value)
	if offset >= math.MaxInt64 {
		return 0
	}
	return offset
}

// parsePosition reads the text C:1/P:1, or one number.
func parsePosition(value jsontext.Value) eventlog.Position {
	commit, prepare, _ := bytes.Cut(unquote(value), []byte("/"))
	return eventlog.Position{
		Commit:  parseOffset(bytes.TrimPrefix(commit, []byte("C:"))),
		Prepare: parseOffset(bytes.TrimPrefix(prepare, []byte("P:"))),
	}
}

// linkedPosition is where an event lies, by the metadata that a projection put on its link to it.
func linkedPosition(metadata []byte) eventlog.Position {
	return eventlog.Position{
		Commit:  parseOffset([]byte(gjson.GetBytes(metadata, "$c").Raw)),
		Prepare: parseOffset([]byte(gjson.GetBytes(metadata, "$p").Raw)),
	}
}

func parseID(value jsontext.Value) uuid.UUID {
	id, err := uuid.ParseBytes(unquote(value))
	if err != nil {
		return uuid.Nil
	}
	return id
}

// The years 2001 and 2128, in seconds since 1970.
const earliestTime, latestTime = 1e9, 5e9

// parseTime reads RFC 3339, also with Python's space for the T and with no zone
// for UTC, and a number since 1970. It gives the zero time for anything else.
func parseTime(value jsontext.Value) time.Time {
	if value.Kind() == '{' {
		// This is a Java Instant, by Gson or by Jackson.
		parts := gjson.GetManyBytes(value, "seconds", "nanos", "epochSecond", "nano")
		return plausible(time.Unix(parts[0].Int()+parts[2].Int(), parts[1].Int()+parts[3].Int()))
	}
	var usual time.Time
	if usual.UnmarshalText(unquote(value)) == nil {
		return plausible(usual)
	}
	text := strings.Replace(string(unquote(value)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05"} {
		if parsed, err := time.Parse(layout, text); err == nil {
			return plausible(parsed)
		}
	}
	number, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return time.Time{}
	}
	// Only one unit puts a number in these years: seconds,
	// milliseconds, microseconds, the server's ticks or nanoseconds.
	for _, perSecond := range []float64{1, 1e3, 1e6, 1e7, 1e9} {
		if number >= earliestTime*perSecond && number < latestTime*perSecond {
			whole, fraction := math.Modf(number)
			unit := 1e9 / perSecond
			return time.Unix(0, int64(whole)*int64(unit)+int64(fraction*unit)).UTC()
		}
	}
	return time.Time{}
}

// plausible turns the extremes that clients give for an unknown time into the zero time.
func plausible(t time.Time) time.Time {
	if t.Unix() <= 0 || t.Unix() >= latestTime {
		return time.Time{}
	}
	return t.UTC()
}

// parseBody gives the bytes of an event's data or metadata.
func parseBody(value []byte) []byte {
	if len(value) == 0 {
		return nil
	}
	switch value[0] {
	case '"':
		return textBody(unquote(value))
	case '[':
		return byteList(gjson.ParseBytes(value), value)
	case '{':
		return objectBody(value)
	}
	return value
}

// textBody reads JSON text, base64, or the b'...' that Python prints for bytes.
// JSON text with a brace is never base64, so the two cannot be confused.
func textBody(text []byte) []byte {
	if bytes.HasPrefix(text, []byte("{")) {
		return text
	}
	if len(text) >= len("b''") && bytes.HasPrefix(text, []byte("b'")) && bytes.HasSuffix(text, []byte("'")) {
		escaped := pythonQuotes.Replace(string(text[2 : len(text)-1]))
		if body, err := strconv.Unquote(`"` + escaped + `"`); err == nil {
			return []byte(body)
		}
	}
	if body, err := base64.StdEncoding.AppendDecode(nil, text); err == nil {
		return body
	}
	return text
}

// pythonQuotes turns the inside of a Python literal in single quotes into that of a Go string.
var pythonQuotes = strings.NewReplacer(`\\`, `\\`, `\'`, `'`, `"`, `\"`)

// objectBody reads the objects that Node.js writes for a Buffer and a Uint8Array. Any other is the body itself.
func objectBody(object []byte) []byte {
	if firstKeyIs(object, `"0"`) {
		return byteList(gjson.ParseBytes(object), object)
	}
	mayBeBuffer := firstKeyIs(object, `"type"`) || firstKeyIs(object, `"data"`)
	if mayBeBuffer && gjson.GetBytes(object, "type").Str == "Buffer" {
		return byteList(gjson.GetBytes(object, "data"), object)
	}
	return object
}

// isMemoryStub reports whether a body is what Json.NET writes for a ReadOnlyMemory, which leaves the bytes out.
func isMemoryStub(body []byte) bool {
	return firstKeyIs(body, `"Length"`) && gjson.GetBytes(body, "IsEmpty").IsBool()
}

func firstKeyIs(value []byte, quoted string) bool {
	if len(value) == 0 || value[0] != '{' {
		return false
	}
	members := value[1:]
	for len(members) > 0 && members[0] <= ' ' {
		members = members[1:]
	}
	return len(members) >= len(quoted) && string(members[:len(quoted)]) == quoted
}

// byteList gives the bytes that a list's numbers stand for, or else the other
// value. Java's bytes have a sign.
func byteList(list gjson.Result, otherwise []byte) []byte {
	var body []byte
	for _, element := range list.ForEach {
		number, err := strconv.Atoi(element.Raw)
		if err != nil || number < math.MinInt8 || number > math.MaxUint8 {
			return otherwise
		}
		body = append(body, byte(number))
	}
	return body
}
