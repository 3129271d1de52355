package export

import "strings"

// field is what a member of a record means.
type field uint8

const (
	unknownField field = iota
	// streamLikeField is unknown too, but has a name that speaks of a stream.
	streamLikeField
	typeField
	streamField
	revisionField
	idField
	dataField
	metadataField
	// userMetadataField is the metadata of a client that keeps the server's own in "metadata".
	userMetadataField
	positionField
	commitField
	prepareField
	createdField
	titleField
	summaryField
	linkMetadataField
	eventField
	linkField
	// entriesField is the list of the HTTP API, which is newest first.
	entriesField
	eventsField
)

func (f field) isList() bool { return f == entriesField || f == eventsField }

// fieldsByName has the names in lower case, without separators.
var fieldsByName = map[string]field{
	"type":      typeField, // Node.js, Python
	"eventtype": typeField,

	"stream":        streamField,
	"streamid":      streamField, // Node.js, Java, Go, Rust, HTTP
	"streamname":    streamField, // Python
	"eventstreamid": streamField, // .NET

	"revision":       revisionField, // Node.js, Java, Rust
	"eventnumber":    revisionField, // .NET, Go, HTTP
	"streamrevision": revisionField, // older Java
	"streamposition": revisionField, // Python

	"id":      idField,
	"eventid": idField,

	"data":           dataField,
	"eventdata":      dataField, // Java
	"metadata":       metadataField,
	"usermetadata":   userMetadataField, // Java, Go
	"custommetadata": userMetadataField, // Rust

	"position":        positionField,
	"commit":          commitField, // Go
	"commitposition":  commitField, // Node.js, .NET, Python, Rust
	"commitunsigned":  commitField, // Java
	"prepare":         prepareField,
	"prepareposition": prepareField,
	"prepareunsigned": prepareField,

	"created":     createdField,
	"createdat":   createdField,
	"createddate": createdField, // Go
	"recordedat":  createdField, // Python
	"updated":     createdField, // HTTP
	"timestamp":   createdField,

	"event":  eventField,
	"link":   linkField,
	"events": eventsField,

	// The rest are the HTTP API's.
	"title":        titleField,
	"summary":      summaryField,
	"linkmetadata": linkMetadataField,
	"content":      eventField,
	"entries":      entriesField,
}

var (
	separators = strings.NewReplacer("_", "", "-", "", " ", "")
	// otherStreams are words that hold "stream" and mean none.
	otherStreams = strings.NewReplacer("upstream", "", "downstream", "", "streaming", "")
)

// key is a member's name as the file spells it, and its meaning.
type key struct {
	name  string
	field field
}

func newKey(name string) key {
	plain := strings.ToLower(separators.Replace(name))
	field := fieldsByName[plain]
	if field == unknownField && strings.Contains(otherStreams.Replace(plain), "stream") {
		field = streamLikeField
	}
	return key{name: name, field: field}
}

// The limits of a keyCache.
const (
	maxCachedKeys   = 1024
	maxCachedLength = 64
)

// keyCache holds the keys that a file has used, by their JSON. Records mostly have their keys
// in one order, so it first tries the key that came next the last time, which is faster than the map.
type keyCache struct {
	byJSON map[string]*cachedKey
	last   *cachedKey
}

type cachedKey struct {
	key    key
	quoted string
	next   *cachedKey
}

func newKeyCache() keyCache { return keyCache{byJSON: map[string]*cachedKey{}, last: new(cachedKey)} }

func (c *keyCache) find(quoted []byte) key {
	found := c.last.next
	if found == nil || found.quoted != string(quoted) {
		found = c.byJSON[string(quoted)]
	}
	if found == nil {
		found = &cachedKey{key: newKey(string(unquote(quoted))), quoted: string(quoted)}
		if len(c.byJSON) == maxCachedKeys || len(quoted) > maxCachedLength {
			return found.key
		}
		c.byJSON[found.quoted] = found
	}
	c.last.next = found
	c.last = found
	return found.key
}
