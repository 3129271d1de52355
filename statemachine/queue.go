package statemachine

import (
	"cmp"
	"slices"
)

const (
	// MaxKeysInTransit is how many proposals in transit are known by their keys.
	// Older ones still count, as proposals without a key.
	MaxKeysInTransit = 1024
	// maxChargedPlaces bounds the places whose charges are kept.
	maxChargedPlaces = 64
)

// queue is what is known of the proposals in transit, besides their number.
type queue struct {
	// Proposals are those that have a key, oldest first.
	Proposals []proposal `json:"proposals,omitempty"`
	// Guessed is set once a release has not said which of them it meant.
	Guessed bool `json:"guessed,omitempty"`
	// Charged lists the places that have charges, oldest first.
	Charged []place `json:"charged,omitempty"`
	// Unanswered counts the pulls since the last release.
	Unanswered uint64 `json:"unanswered,omitempty"`
}

type proposal struct {
	// Hash is of the stream and the key.
	Hash uint64 `json:"hash,string"`
	Key  string `json:"key"`
}

// place is a position in the queue, whichever proposal stands there. The oldest has the depth 1.
type place struct {
	Depth   int64  `json:"depth"`
	Charges uint64 `json:"charges"`
}

func (q *queue) holds(hash uint64) bool {
	return slices.ContainsFunc(q.Proposals, func(p proposal) bool { return p.Hash == hash })
}

func (q *queue) add(staged proposal) {
	if len(q.Proposals) == MaxKeysInTransit {
		q.Proposals = q.Proposals[1:]
	}
	q.Proposals = append(q.Proposals, staged)
}

// remove takes out the oldest proposal with the key, and reports whether there was one.
func (q *queue) remove(key string) bool {
	index := slices.IndexFunc(q.Proposals, func(p proposal) bool { return p.Key == key })
	if index < 0 {
		return false
	}
	q.Proposals = slices.Delete(q.Proposals, index, index+1)
	return true
}

// shrink follows a release that has left so many in transit. It removes the
// newest place with its charges, so a queue that moves never gathers any.
func (q *queue) shrink(inTransit int64) {
	if inTransit <= 0 {
		*q = queue{}
		return
	}
	if int64(len(q.Proposals)) > inTransit {
		q.Proposals = q.Proposals[1:]
	}
	if newest := len(q.Charged) - 1; newest >= 0 && q.Charged[newest].Depth > inTransit {
		q.Charged = q.Charged[:newest]
	}
	q.Unanswered = 0
}

// charge puts a pull that passed by on the newest place, and returns that place's charges.
func (q *queue) charge(inTransit int64) uint64 {
	if len(q.Charged) == 0 || q.Charged[len(q.Charged)-1].Depth != inTransit {
		q.makeRoom()
		q.Charged = append(q.Charged, place{Depth: inTransit})
	}
	newest := &q.Charged[len(q.Charged)-1]
	newest.Charges++
	return newest.Charges
}

// makeRoom forgets the place with the fewest charges, if no more may be kept.
func (q *queue) makeRoom() {
	if len(q.Charged) < maxChargedPlaces {
		return
	}
	least := slices.Index(q.Charged, slices.MinFunc(q.Charged, byCharges))
	q.Charged = slices.Delete(q.Charged, least, least+1)
}

func (q *queue) mostCharges() uint64 {
	if len(q.Charged) == 0 {
		return 0
	}
	return slices.MaxFunc(q.Charged, byCharges).Charges
}

func byCharges(a, b place) int { return cmp.Compare(a.Charges, b.Charges) }
