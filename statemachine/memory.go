package statemachine

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// RecentKeys is how many keys are remembered after their proposals have left transit.
const RecentKeys = 16

// Memory is what the rule must know besides the counts when nothing is in
// transit. Every output carries it, so it is small, and its text has a fixed layout.
type Memory struct {
	// state is an index into states.
	state      uint8
	everPulled bool
	// releasedSincePull is a release since the last pull, so the next does not pass by.
	releasedSincePull bool
	// stagesWithoutKeys is a producer whose releases have keys and whose Staged events have been seen to lack them.
	stagesWithoutKeys bool
	// debtPulls counts the pulls for which the present debt has stood.
	debtPulls uint64
	// staged holds hashes of stream and key, and the other two hashes of the key alone.
	staged, released recent
	// early holds the releases that came before their Staged.
	early recent
}

// recent holds the last hashes added, oldest first.
type recent struct {
	hashes [RecentKeys]uint64
	length uint8
}

func (r *recent) all() []uint64 { return r.hashes[:r.length] }

func (r *recent) has(hash uint64) bool { return slices.Contains(r.all(), hash) }

func (r *recent) add(hash uint64) {
	if r.length == RecentKeys {
		r.removeAt(0)
	}
	r.hashes[r.length] = hash
	r.length++
}

func (r *recent) removeAt(index int) {
	r.length = uint8(len(slices.Delete(r.all(), index, index+1)))
}

func hashKey(key string) uint64 { return xxhash.Sum64String(key) }

func hashProposal(stream, key string) uint64 { return xxhash.Sum64String(stream + "\x00" + key) }

// The bits of the flags byte.
const (
	everPulledBit = 1 << iota
	releasedSincePullBit
	stagesWithoutKeysBit
)

// MarshalText gives base64 of the state's number, the flags, debtPulls as a
// varint, and each list of hashes after its length.
func (m Memory) MarshalText() ([]byte, error) {
	var flags byte
	if m.everPulled {
		flags |= everPulledBit
	}
	if m.releasedSincePull {
		flags |= releasedSincePullBit
	}
	if m.stagesWithoutKeys {
		flags |= stagesWithoutKeysBit
	}
	data := append(make([]byte, 0, 512), m.state, flags)
	data = binary.AppendUvarint(data, m.debtPulls)
	for _, list := range m.lists() {
		data = append(data, list.length)
		for _, hash := range list.all() {
			data = binary.BigEndian.AppendUint64(data, hash)
		}
	}
	return base64.RawURLEncoding.AppendEncode(nil, data), nil
}

var errDamagedMemory = errors.New("the rule's memory is damaged")

// UnmarshalText reads what [Memory.MarshalText] gives.
func (m *Memory) UnmarshalText(text []byte) error {
	data, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil || len(data) < 2 || int(data[0]) >= len(states) {
		return errDamagedMemory
	}
	flags := data[1]
	read := Memory{
		state:             data[0],
		everPulled:        flags&everPulledBit != 0,
		releasedSincePull: flags&releasedSincePullBit != 0,
		stagesWithoutKeys: flags&stagesWithoutKeysBit != 0,
	}
	debtPulls, size := binary.Uvarint(data[2:])
	if size <= 0 {
		return errDamagedMemory
	}
	read.debtPulls = debtPulls
	data = data[2+size:]
	for _, list := range read.lists() {
		if len(data) == 0 || data[0] > RecentKeys || len(data) <= 8*int(data[0]) {
			return errDamagedMemory
		}
		length := int(data[0])
		for hash := range slices.Chunk(data[1:1+8*length], 8) {
			list.add(binary.BigEndian.Uint64(hash))
		}
		data = data[1+8*length:]
	}
	*m = read
	return nil
}

func (m *Memory) lists() [3]*recent { return [3]*recent{&m.staged, &m.released, &m.early} }
