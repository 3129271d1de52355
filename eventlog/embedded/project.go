package embedded

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// run feeds $all to the script until the connection ends or something fails.
func (p *projection) run(c conn) {
	script := newScript(c.life, c.store.scriptTimeout)
	defer script.close()
	if err := script.load(p.definition.Query); err != nil {
		p.fault(c, "Faulted", err)
		return
	}
	p.fault(c, "Faulted (Enabled)", p.follow(c, script))
}

// fault records why a run has ended, unless it was halted.
func (p *projection) fault(c conn, status string, cause error) {
	if c.life.Err() != nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status = status
	p.reason = cause.Error()
}

// follow ends only with an error. It commits once a page, and not at all for a page that emits nothing.
func (p *projection) follow(c conn, script *script) error {
	reached := p.reached
	saved := reached
	if err := script.restore(reached.State); err != nil {
		return err
	}
	for page, failure := range c.pages(c.life, scan{from: reached.Position + 1, left: unlimited, follow: true}) {
		var emitted []emission
		for _, record := range page.records {
			emitted, failure = p.handle(script, record, emitted)
			if failure != nil {
				break
			}
			reached = checkpoint{Position: record.Position.Commit, State: script.stateJSON}
		}
		if len(emitted) > 0 || failure != nil && reached != saved {
			if err := p.commit(c.store, emitted, reached); err != nil {
				return err
			}
			saved = reached
		}
		p.mu.Lock()
		p.reached = reached
		p.mu.Unlock()
		if failure != nil {
			return failure
		}
	}
	return errClosed
}

func (p *projection) commit(store *Store, emitted []emission, reached checkpoint) error {
	return store.update(func(t *txn) error {
		if err := p.emit(t, emitted); err != nil {
			return err
		}
		return putValue(t.checkpoints, p.name, reached)
	})
}

// handle adds to emitted all that the record causes, or nothing if it fails.
func (p *projection) handle(script *script, cause eventlog.Record, emitted []emission) ([]emission, error) {
	emissions, err := script.handle(cause)
	if err == nil && len(emissions) > 0 && !p.definition.Emit {
		err = errors.New("'emit' is not allowed, as the projection was created without it")
	}
	if err != nil {
		return emitted, fmt.Errorf("failed to process event %d@%s: %w", cause.Revision, cause.Stream, err)
	}
	for _, e := range emissions {
		e.event.ID = uuid.New()
		e.event.Metadata = p.stamp(cause, e)
		emitted = append(emitted, e)
	}
	return emitted, nil
}

// stamp is the metadata of an emitted event: who emitted it, and for what.
func (p *projection) stamp(cause eventlog.Record, e emission) []byte {
	stamp := fmt.Appendf(nil, `{"$v":"%d:%d:%d:4","$c":%d,"$p":%[4]d%s,"$causedBy":"%s"`,
		p.definition.ID, p.definition.Epoch, p.definition.Version, cause.Position.Commit, e.members, cause.ID)
	id := gjson.GetBytes(cause.Metadata, "$correlationId").String()
	if id != "" && !e.correlated && gjson.ValidBytes(cause.Metadata) {
		quoted, _ := json.Marshal(id) //nolint:errchkjson // A string always encodes.
		stamp = fmt.Appendf(stamp, `,"$correlationId":%s`, quoted)
	}
	return append(stamp, '}')
}

func (p *projection) emit(t *txn, emitted []emission) error {
	last := map[string]int64{}
	for _, e := range emitted {
		revision, claimed := last[e.stream]
		if !claimed {
			s := t.stream(e.stream)
			if err := p.claim(t, s); err != nil {
				return err
			}
			revision = s.last
		}
		if _, err := t.put(e.stream, revision, e.event); err != nil {
			return err
		}
		last[e.stream] = revision + 1
	}
	return nil
}

// claim goes by the stamp on a stream's last readable event. If there is none,
// or it dates from before a reset, the stream starts afresh under new metadata.
func (p *projection) claim(t *txn, s stream) error {
	if s.last == deleted {
		return fmt.Errorf("the stream '%s' is deleted. Cannot emit events to it", s.name)
	}
	last, found := t.record(s.name, s.last)
	if found && !s.hides(last) {
		var id uint64
		var epoch, version int64
		owner := strings.NewReader(gjson.GetBytes(last.Metadata, "$v").String())
		_, err := fmt.Fscanf(owner, "%d:%d:%d", &id, &epoch, &version)
		switch {
		case err != nil:
			return fmt.Errorf("the '%s' stream managed by projection %d has been written to from the outside", s.name, p.definition.ID)
		case id != p.definition.ID:
			//nolint:staticcheck // Clients know this fault by its first words.
			return fmt.Errorf("Multiple projections emitting to the same stream detected: '%s' belongs to projection %d, not %d", s.name, id, p.definition.ID)
		case version >= p.definition.Epoch:
			return nil
		}
	}
	_, err := putMetadata(t, s.name, claimedMetadata{TruncateBefore: uint64(s.last + 1)})
	return err
}

// claimedMetadata is what a projection writes over a stream's metadata.
type claimedMetadata struct {
	TruncateBefore uint64   `json:"$tb,omitempty"`
	ACL            struct{} `json:"$acl"`
}
