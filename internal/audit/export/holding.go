package export

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"iter"
	"time"
)

// heldInMemory is how many bytes of records, or of output, are held before a temporary file is needed.
const heldInMemory = 4 << 20

// holding keeps a file's entries until their order is known.
type holding struct {
	entries spool
	repeats *repeats
	// order is what the entries show in the order of the file.
	order *order
}

func newHolding() *holding {
	return &holding{entries: spool{limit: heldInMemory}, repeats: newRepeats(), order: newOrder()}
}

func (h *holding) close() {
	h.entries.close()
	h.repeats.close()
}

func (h *holding) addAll(entries iter.Seq2[*entry, error]) error {
	var packed []byte
	for e, err := range entries {
		if err != nil {
			return err
		}
		h.order.add(e)
		packed = pack(packed[:0], e)
		if err := cmp.Or(h.repeats.add(e), h.entries.write(packed)); err != nil {
			return err
		}
	}
	return nil
}

// dropRepeats leaves one entry of each event, and says how many it dropped.
func (h *holding) dropRepeats(ctx context.Context) (uint64, error) {
	dropped, err := h.repeats.find(ctx)
	if err != nil || dropped == 0 {
		return 0, err
	}
	// Exports that overlap seem to step back where the second begins.
	h.order, err = orderOf(ctx, h.inFileOrder())
	return dropped, err
}

// extent is where an entry lies in the spool.
type extent struct {
	offset int64
	size   int
}

// inFileOrder yields the entries that are no repeats. Their bytes are the caller's.
func (h *holding) inFileOrder() iter.Seq2[*entry, error] {
	return func(yield func(*entry, error) bool) {
		err := h.scan(func(e *entry, _ extent) bool { return yield(e, nil) })
		if err != nil {
			yield(nil, err)
		}
	}
}

func (h *holding) scan(visit func(*entry, extent) bool) error {
	reader, err := h.entries.reader()
	if err != nil {
		return err
	}
	var e entry
	for offset := int64(0); offset < h.entries.size; {
		header, err := reader.Peek(sizeBytes)
		if err != nil {
			return err
		}
		packed := make([]byte, binary.LittleEndian.Uint32(header))
		if _, err := io.ReadFull(reader, packed); err != nil {
			return err
		}
		unpack(packed, &e)
		if !h.repeats.has(e.number) && !visit(&e, extent{offset, len(packed)}) {
			return nil
		}
		offset += int64(len(packed))
	}
	return nil
}

// at yields the entries at these places.
func (h *holding) at(places []place) iter.Seq2[*entry, error] {
	return func(yield func(*entry, error) bool) {
		contents, err := h.entries.contents()
		if err != nil {
			yield(nil, err)
			return
		}
		var e entry
		for _, place := range places {
			packed := make([]byte, place.extent.size)
			if _, err := contents.ReadAt(packed, place.extent.offset); err != nil {
				yield(nil, err)
				return
			}
			unpack(packed, &e)
			if !yield(&e, nil) {
				return
			}
		}
	}
}

// sizeBytes is the length of the size with which a packed entry begins.
const sizeBytes = 4

// The flags of a packed entry.
const (
	withRevision = 1 << iota
	withID
	withTime
	viaLink
)

// pack appends an entry.
func pack(packed []byte, e *entry) []byte {
	start := len(packed)
	var flags byte
	if e.linked {
		flags |= viaLink
	}
	if e.hasRevision {
		flags |= withRevision
	}
	packed = append(packed, make([]byte, sizeBytes+1)...)
	if e.hasID() {
		flags |= withID
		packed = append(packed, e.ID[:]...)
	}
	if !e.Created.IsZero() {
		flags |= withTime
		packed = binary.AppendUvarint(packed, uint64(e.Created.UnixNano()))
	}
	for _, number := range [...]uint64{e.line, e.number, e.feed, e.Revision, e.Position.Commit, e.Position.Prepare} {
		packed = binary.AppendUvarint(packed, number)
	}
	packed = packText(packed, e.Type)
	packed = packText(packed, e.Stream)
	packed = packText(packed, e.Data)
	packed = packText(packed, e.Metadata)
	binary.LittleEndian.PutUint32(packed[start:], uint32(len(packed)-start))
	packed[start+sizeBytes] = flags
	return packed
}

func packText[Text string | []byte](packed []byte, text Text) []byte {
	return append(binary.AppendUvarint(packed, uint64(len(text))), text...)
}

// unpack overwrites an entry with what [pack] wrote.
func unpack(packed []byte, e *entry) {
	flags := packed[sizeBytes]
	rest := unpacker(packed[sizeBytes+1:])
	e.hasRevision = flags&withRevision != 0
	e.linked = flags&viaLink != 0
	clear(e.ID[:])
	if flags&withID != 0 {
		rest = rest[copy(e.ID[:], rest):]
	}
	e.Created = time.Time{}
	if flags&withTime != 0 {
		e.Created = time.Unix(0, int64(rest.number())).UTC()
	}
	e.line = rest.number()
	e.number = rest.number()
	e.feed = rest.number()
	e.Revision = rest.number()
	e.Position.Commit = rest.number()
	e.Position.Prepare = rest.number()
	e.Type = sameOrNew(e.Type, rest.text())
	e.Stream = sameOrNew(e.Stream, rest.text())
	e.Data = rest.text()
	e.Metadata = rest.text()
}

// sameOrNew makes a string of text, and saves the allocation if that is the last one.
func sameOrNew(last string, text []byte) string {
	if last == string(text) {
		return last
	}
	return string(text)
}

// unpacker is what is left of a packed entry.
type unpacker []byte

func (u *unpacker) number() uint64 {
	number, length := binary.Uvarint(*u)
	*u = (*u)[length:]
	return number
}

func (u *unpacker) text() []byte {
	length := u.number()
	if length == 0 {
		return nil
	}
	text := (*u)[:length:length]
	*u = (*u)[length:]
	return text
}
