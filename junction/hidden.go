package junction

import (
	"bytes"
	"encoding/json"
	"regexp"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// serverDepth is how deep JSON may nest before the server takes it for invalid.
const serverDepth = 64

// hidden reports an event for which the junction emits nothing. It is marked as JSON.
// Either its body is empty, invalid or nested too deep, and the server never shows it
// to a projection, or its metadata is cut short, and an emit would fault the projection.
func hidden(record eventlog.Record) bool {
	return record.JSON && (!valid(record.Data) || nestsTooDeep(record.Data) || isCutShort(record.Metadata))
}

var jsonString = regexp.MustCompile(`"[^"\\]*(?:\\.[^"\\]*)*"?`)

// isCutShort reports an object that is never closed, as the function of this name in projections/common.js does.
func isCutShort(metadata []byte) bool {
	text := bytes.Trim(metadata, " \t\r\n\x00"+byteOrderMark)
	if !bytes.HasPrefix(text, []byte("{")) || valid(text) {
		return false
	}
	bare := jsonString.ReplaceAll(text, nil)
	return !bytes.HasSuffix(text, []byte("}")) || bytes.Count(bare, []byte("{")) > bytes.Count(bare, []byte("}"))
}

func nestsTooDeep(body []byte) bool {
	if bytes.Count(body, []byte("{"))+bytes.Count(body, []byte("[")) <= serverDepth {
		return false
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	for depth := 0; depth <= serverDepth; {
		token, err := decoder.Token()
		if err != nil {
			return false
		}
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
	}
	return true
}
