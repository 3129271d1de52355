package input

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode/utf8"
)

// The bounds, in bytes, on the text that an input takes from upstream.
const (
	// MaxCorrelationID is the length past which a correlation id, or a field of a trace, is not passed on.
	MaxCorrelationID = 1024
	// MaxKey is the length past which a key is shortened.
	MaxKey = 256
	// MaxNode is the length of the longest usable id of a node.
	MaxNode = 512
)

const (
	// A shortened key is its first keyHead bytes, digestMark, and the SHA-256 of all of it.
	keyHead    = 64
	digestMark = "…#"
)

// broken reports text that is not UTF-8, or that a JSON reader has mended. No two readers mend alike.
func broken(text string) bool { return strings.ContainsRune(text, utf8.RuneError) }

// Correlation returns a copy of an upstream correlation id, or nothing if it is
// too long or is broken text.
func Correlation(id string) string {
	if len(id) > MaxCorrelationID || broken(id) {
		return ""
	}
	return strings.Clone(id)
}

// Key returns the key that some upstream text stands for: a copy of it, or a
// digest if it is longer than [MaxKey] or broken. Distinct texts give distinct
// keys, and a key survives being written as JSON.
func Key(text string) string {
	// Text that looks like a digest gets one too, or it could equal that of other text.
	if len(text) <= MaxKey && !broken(text) && !strings.Contains(text, digestMark) {
		return strings.Clone(text)
	}
	head := strings.ToValidUTF8(text[:min(len(text), keyHead)], "")
	digest := sha256.Sum256([]byte(text))
	return head + digestMark + hex.EncodeToString(digest[:])
}

// Keys returns the keys in the form of [Input.Keys], where one proposal without a key is nil.
func Keys(keys []string) []string {
	if len(keys) == 0 || len(keys) == 1 && keys[0] == "" {
		return nil
	}
	return keys
}

// Node returns a copy of a node's id as upstream gives it. An id that is too
// long to be usable is cut, but stays too long.
func Node(id string) string { return strings.Clone(id[:min(len(id), MaxNode+1)]) }
