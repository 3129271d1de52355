package embedded

import (
	"cmp"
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
	status := "Faulted"
	script := newScript(c.life, c.store.scriptLimit)
	defer script.close()
	err := script.load(p.Query)
	if err == nil {
		status = "Faulted (Enabled)"
		err = p.follow(c, script)
	}
	if c.life.Err() == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.status, p.reason = status, err.Error()
	}
}

// follow commits once a page, and not at all for a page that emits nothing.
func (p *projection) follow(c conn, script *script) error {
	reached := p.reached
	saved := reached
	save := func(emitted []emission) error {
		err := c.store.update(func(t *txn) error {
			return cmp.Or(p.emit(t, emitted), putValue(t, checkpointBucket, p.name, reached))
		})
		if err == nil {
			saved = reached
		}
		return err
	}
	if err := script.restore(reached.State); err != nil {
		return err
	}
	var failure error
	for page, err := range c.pages(c.life, scan{from: reached.Position + 1, left: unlimited, follow: true}) {
		var emitted []emission
		failure = err
		for i := 0; i < len(page.records) && failure == nil; i++ {
			record := page.records[i]
			if emitted, failure = p.handle(script, record, emitted); failure == nil {
				reached = checkpoint{record.Position.Commit, script.stateJSON}
			}
		}
		if len(emitted) > 0 || failure != nil && reached != saved {
			if err := save(emitted); err != nil {
				return err
			}
		}
		p.mu.Lock()
		p.reached = reached
		p.mu.Unlock()
		if failure != nil {
			break
		}
	}
	return failure
}

// handle adds to emitted all that the record causes, or nothing if it fails.
func (p *projection) handle(script *script, cause eventlog.Record, emitted []emission) ([]emission, error) {
	emissions, err := script.handle(cause)
	if err == nil && len(emissions) > 0 && !p.Emit {
		err = errors.New("'emit' is not allowed, as the projection was created without it")
	}
	if err != nil {
		return emitted, fmt.Errorf("failed to process event %d@%s: %w", cause.Revision, cause.Stream, err)
	}
	for _, e := range emissions {
		e.event.ID, e.event.Metadata = uuid.New(), p.stamp(cause, e)
		emitted = append(emitted, e)
	}
	return emitted, nil
}

// stamp is the metadata of an emitted event: who emitted it, and for what.
func (p *projection) stamp(cause eventlog.Record, e emission) []byte {
	stamp := fmt.Appendf(nil, `{"$v":"%d:%d:%d:4","$c":%d,"$p":%[4]d%s,"$causedBy":"%s"`,
		p.ID, p.Epoch, p.Version, cause.Position.Commit, e.members, cause.ID)
	if id := gjson.GetBytes(cause.Metadata, "$correlationId").String(); id != "" && !e.correlated && gjson.ValidBytes(cause.Metadata) {
		quoted, _ := json.Marshal(id) //nolint:errchkjson // A string always encodes.
		stamp = append(append(stamp, `,"$correlationId":`...), quoted...)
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
	if last, ok := t.record(s.name, s.last); ok && !s.hides(last) {
		var id uint64
		var epoch, version int64
		owner := strings.NewReader(gjson.GetBytes(last.Metadata, "$v").String())
		switch _, err := fmt.Fscanf(owner, "%d:%d:%d", &id, &epoch, &version); {
		case err != nil:
			return fmt.Errorf("the '%s' stream managed by projection %d has been written to from the outside", s.name, p.ID)
		case id != p.ID:
			//nolint:staticcheck // Clients know this fault by its first words.
			return fmt.Errorf("Multiple projections emitting to the same stream detected: '%s' belongs to projection %d, not %d", s.name, id, p.ID)
		case version >= p.Epoch:
			return nil
		}
	}
	_, err := putMetadata(t, s.name, struct {
		eventlog.Retention
		ACL struct{} `json:"$acl"`
	}{Retention: eventlog.Retention{TruncateBefore: uint64(s.last + 1)}})
	return err
}
