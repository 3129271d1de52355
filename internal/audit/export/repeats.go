package export

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"io"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// parts is the number of parts into which a file's events are dealt by their
	// identity. All copies of an event are in one part, so only one is in memory at a time.
	parts = 128
	// partInMemory is how many bytes of a part are held before a temporary file is needed.
	partInMemory = 32 << 10
)

var seed = maphash.MakeSeed()

// identity tells an event from all others: a hash of its stream, and its place there.
type identity struct{ stream, place uint64 }

// identify goes by the stream and the revision, or else the id, or else the position.
func identify(e *entry) identity {
	found := identity{stream: maphash.String(seed, e.Stream)}
	switch {
	case e.hasLocator():
		found.place = e.Revision
	case e.hasID():
		found.place = maphash.Bytes(seed, e.ID[:])
	default:
		found.place = maphash.Comparable(seed, e.Position)
	}
	return found
}

// sighting is one record's claim to be an event.
type sighting struct {
	identity     identity
	number, line uint64
	// id and content are hashes. id is 0 if the record has none.
	id, content uint32
	linked      bool
}

const sightingSize = 4*8 + 2*4 + 1

func (s sighting) append(packed []byte) []byte {
	packed = binary.LittleEndian.AppendUint64(packed, s.identity.stream)
	packed = binary.LittleEndian.AppendUint64(packed, s.identity.place)
	packed = binary.LittleEndian.AppendUint64(packed, s.number)
	packed = binary.LittleEndian.AppendUint64(packed, s.line)
	packed = binary.LittleEndian.AppendUint32(packed, s.id)
	packed = binary.LittleEndian.AppendUint32(packed, s.content)
	if s.linked {
		return append(packed, 1)
	}
	return append(packed, 0)
}

func readSighting(packed *[sightingSize]byte) sighting {
	return sighting{
		identity: identity{binary.LittleEndian.Uint64(packed[0:]), binary.LittleEndian.Uint64(packed[8:])},
		number:   binary.LittleEndian.Uint64(packed[16:]),
		line:     binary.LittleEndian.Uint64(packed[24:]),
		id:       binary.LittleEndian.Uint32(packed[32:]),
		content:  binary.LittleEndian.Uint32(packed[36:]),
		linked:   packed[40] != 0,
	}
}

// agrees goes by the ids where it can, since two clients write one body in different ways.
func (s sighting) agrees(other sighting) bool {
	if s.id != 0 && other.id != 0 {
		return s.id == other.id
	}
	return s.content == other.content
}

// repeats finds the records whose event the file holds more than once.
type repeats struct {
	parts [parts]spool
	// dropped has a bit for each record, by its number.
	dropped []uint8
	count   uint64
	scratch []byte
}

func newRepeats() *repeats {
	r := new(repeats)
	for i := range r.parts {
		r.parts[i].limit = partInMemory
	}
	return r
}

func (r *repeats) close() {
	for i := range r.parts {
		r.parts[i].close()
	}
}

func (r *repeats) add(e *entry) error {
	if !e.identified() {
		return nil
	}
	seen := sighting{identity: identify(e), number: e.number, line: e.line, linked: e.linked}
	seen.content = uint32(maphash.String(seed, e.Type) + maphash.Bytes(seed, e.Data))
	if e.hasID() {
		seen.id = uint32(maphash.Bytes(seed, e.ID[:])) | 1
	}
	r.scratch = seen.append(r.scratch[:0])
	return r.parts[(seen.identity.stream+seen.identity.place)%parts].write(r.scratch)
}

// has reports whether [repeats.find] took the record with this number for a repeat.
func (r *repeats) has(number uint64) bool {
	return number/8 < uint64(len(r.dropped)) && r.dropped[number/8]&(1<<(number%8)) != 0
}

func (r *repeats) drop(number uint64) {
	for uint64(len(r.dropped)) <= number/8 {
		r.dropped = append(r.dropped, 0)
	}
	r.dropped[number/8] |= 1 << (number % 8)
	r.count++
}

// find counts the repeats among all that has been added.
func (r *repeats) find(ctx context.Context) (uint64, error) {
	kept := map[identity]sighting{}
	for i := range r.parts {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		clear(kept)
		if err := r.findIn(&r.parts[i], kept); err != nil {
			return 0, err
		}
		r.parts[i].close()
	}
	return r.count, nil
}

func (r *repeats) findIn(part *spool, kept map[identity]sighting) error {
	reader, err := part.reader()
	if err != nil {
		return err
	}
	var packed [sightingSize]byte
	for range part.size / sightingSize {
		if _, err := io.ReadFull(reader, packed[:]); err != nil {
			return err
		}
		seen := readSighting(&packed)
		first, repeated := kept[seen.identity]
		switch {
		case !repeated:
			kept[seen.identity] = seen
		case !seen.agrees(first):
			return fmt.Errorf("line %d: %w", seen.line, eventlog.Problemf("give each event its own, or replay the exports of different stores apart",
				"the record has the revision, id or position of line %d, in the same stream, but is another event", first.line))
		case first.linked && !seen.linked:
			// A feed is newest first, so a link comes before its event. Only the event itself is in its place.
			r.drop(first.number)
			kept[seen.identity] = seen
		default:
			r.drop(seen.number)
		}
	}
	return nil
}
