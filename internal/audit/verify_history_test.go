package audit

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

func (w world) setInTransit(proposals uint64) eventlog.Locator {
	require.NoError(w.t, junction.SetInTransit(w.t.Context(), w.Log, w.Node, input.Correction{InTransit: proposals}))
	correction, _, err := junction.LastInTransitSet(w.t.Context(), w.Log, w.Node, w.Output)
	require.NoError(w.t, err)
	return correction.Origin
}

func TestVerifyFollowsTakeovers(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.Play("SRPP")
		w.append(w.Output, "Tensed", `{"tag":"Tensed"}`)
		// This takes every node's releases, and ends in debt. The version after it counts all again.
		wider := w.Flow(pull, junction.Route{Stream: w.Consensus, Type: "ProposalAccepted", Input: input.LocalProposalAccepted})
		for _, flow := range []pipe.Flow{w.Flow(eager), w.Flow(pull), wider, w.Flow(pull)} {
			w.Play("SRoPSRP")
			w.serve(flow)
		}
		strays := []uint64{0}
		w.expect(w.verify(w.Flow(pull)), true, Report{Next: 11, Verified: 8, OtherRule: 4, OtherRoutes: 2, Strays: 1, FirstStrays: strays})

		// Those settings prove their own outputs, but not what the service writes now.
		w.Play("P")
		w.serve(w.Flow(pull))
		result := w.verify(wider)
		assert.EqualValues(t, 2, result.Nodes[0].Verified)
		assert.False(t, result.OK())
		assert.Contains(t, result.String(), "the newest outputs were written under other routes")
		w.Play("P")
		assert.Contains(t, w.verify(wider).String(), "no service with these routes and this rule")
	})
}

func TestVerifyTakesTheRuleFromEachFingerprint(t *testing.T) {
	each(t, func(_ *testing.T, w world) {
		writingOff := w.Flow(once)
		writingOff.LostAfter = 2
		w.Play("SRPP" + "SPPP" + "RPPP")
		w.serve(writingOff)
		w.Play("SRPP")
		w.serve(w.Flow(once))
		w.Play("SRPP")
		w.serve(w.Flow(pull))
		// The pulls that once passed over after its last output are owed by the next version.
		w.expect(w.verify(w.Flow(pull)), true, Report{Next: 7, Verified: 7, OtherRule: 4})
	})
}

func TestVerifyProvesWhatTheFirstReleaseWrote(t *testing.T) {
	each(t, func(_ *testing.T, w world) {
		// That release had no keys, so it counted this retry.
		for range 2 {
			w.append(w.Staging, "LocalProposalStaged", `{"localOffset":1}`)
		}
		w.Play("RPRPP")
		keyless := w.Flow(pull)
		keyless.Routes = keyless.Routes.WithoutKeys()
		old := w.owed(keyless)
		for i := range old {
			old[i] = old[i].InFormatOf(output.Tensed{Format: 1})
		}
		w.forge(keyless, append(old, old[0]), nil)
		for range 2 {
			w.append(w.Staging, "LocalProposalStaged", `{"localOffset":2}`)
		}
		w.Play("RP")
		w.serve(w.Flow(pull))
		w.expect(w.verify(w.Flow(pull)), true, Report{Next: 4, Verified: 3, Keyless: 2, Strays: 1, FirstStrays: []uint64{2}})
	})
}

func TestVerifyPassesARollingUpgrade(t *testing.T) {
	each(t, func(_ *testing.T, w world) {
		w.Play("SRPP")
		outputs := w.owed(w.Flow(pull))
		outputs[0] = outputs[0].InFormatOf(output.Tensed{Format: 1})
		w.forge(w.Flow(pull), outputs, nil)
		w.expect(w.verify(w.Flow(pull)), true, Report{Next: 2, Verified: 2})
	})
}

func TestVerifyPassesOverStrays(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.Play("SP")
		w.serve(w.Flow(pull))
		w.Play("RP")
		w.append(w.Output, "Tensed", `{}`)
		assert.Contains(t, w.verify(w.Flow(pull)).String(), "stopped: 1 output owed")
		w.serve(w.Flow(pull))
		w.Play("SRP")
		first := w.Records(w.Output)[1]
		w.forge(w.Flow(pull), w.owed(w.Flow(pull))[:1], func(events []eventlog.Event) { events[0] = first.Event })
		w.append(w.Output, "Other", `{"format":9}`)
		w.serve(w.Flow(pull))

		result := w.verify(w.Flow(pull))
		w.expect(result, true, Report{Next: 5, Verified: 2, Strays: 3, FirstStrays: []uint64{0, 2, 3}})
		assert.Contains(t, result.String(), "3 strays, not written by this service, passed over at revision 0, 2, 3")
	})
}

func TestVerifyOwesNothingBeforeTheStartPoint(t *testing.T) {
	for name, inTransit := range map[string]*uint64{"counted": nil, "given": new(uint64(1))} {
		t.Run(name, func(t *testing.T) {
			each(t, func(_ *testing.T, w world) {
				w.Play("SRPPS")
				w.serveWith(supervisor.Config{Fleet: pipe.Fleet{Flow: w.Flow(pull)}, Start: pipe.StartAt{Now: true, InTransit: inTransit}})
				w.Play("P")
				w.expect(w.verify(w.Flow(pull)), true, Report{})
				w.Play("RPS")
				w.setInTransit(0)
				w.Play("P")
				w.serve(w.Flow(pull))
				w.expect(w.verify(w.Flow(pull)), true, Report{Next: 2, Verified: 2})
			})
		})
	}
}

func TestVerifyFailsIfItComparedNothing(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		fails := func(flow pipe.Flow, why string) {
			result := w.verify(flow)
			assert.False(t, result.OK(), why)
			assert.Regexp(t, "nothing was compared: .*"+why, result.String())
		}
		flow := w.Flow(pull)
		fails(flow, "no service has ever served")
		w.Play("S")
		w.serve(flow)
		fails(flow, "no pull")
		w.Play("P")
		w.expect(w.verify(flow), true, Report{})
		w.Play(strings.Repeat("P", 20))
		fails(flow, "never released")
		w.Play("RP")
		w.serve(flow)
		fails(w.Flow(pull, junction.Route{Stream: w.Staging, Type: "Other", Input: input.LocalProposalStaged}), "other routes")
		assert.Contains(t, w.verifyWith(w.Log, flow, Options{Since: time.Now().Add(time.Hour)}).String(), "nothing was compared: every output was written before --since")
	})
}

func TestVerifyPassesOverExpiredOutputs(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.Play(strings.Repeat("SRP", 8))
		w.serve(w.Flow(pull))
		w.retain(w.Output, eventlog.Retention{MaxCount: 3})
		w.expect(w.verify(w.Flow(pull)), true, Report{Next: 8, Verified: 3, Expired: 5})

		require.NoError(t, w.Log.Delete(t.Context(), w.Output))
		w.expect(w.verify(w.Flow(pull)), false, Report{Next: 8, Expired: 8, End: EndFromCheckpoint})
		w.Play("SRPP")
		assert.Contains(t, w.verify(w.Flow(pull)).String(), "stopped: 2 outputs owed")
		w.serve(w.Flow(pull))
		w.expect(w.verify(w.Flow(pull)), true, Report{Next: 10, Verified: 2, Expired: 8})
	})
}

func TestVerifyTellsAScavengeFromADifference(t *testing.T) {
	w, scavenge := scavengeable(t)
	flow := w.Flow(pull)
	w.Play(strings.Repeat("SRP", 8))
	w.serve(flow)
	forged := flow
	forged.OutputStream = "forged"
	outputs := w.owed(forged)
	outputs[7].Released++
	w.forge(forged, outputs, nil)

	require.NoError(t, w.Log.Tombstone(t.Context(), strings.TrimSuffix(w.Consensus, "*")+"block_2"))
	w.expect(w.verify(flow), true, Report{Next: 8, Verified: 8})
	scavenge()
	result := w.verify(flow)
	w.expect(result, false, Report{Next: 8, Verified: 7, Scavenged: 1, GoOnFrom: 3})
	assert.Contains(t, result.String(), "--from 3 checks the rest")
	w.expect(w.verifyWith(w.Log, flow, Options{From: 3}), true, Report{Next: 8, Verified: 5})
	assert.Contains(t, w.verify(forged).String(), "different output at revision 7")
}

// loseUpstream has a scavenge take a whole block that the service has not read.
func (w world) loseUpstream(scavenge func()) {
	w.Play("SRP")
	w.serve(w.Flow(pull))
	w.Play("PPP")
	require.NoError(w.t, w.Log.Tombstone(w.t.Context(), strings.TrimSuffix(w.Consensus, "*")+"block_1"))
	w.Play("SRP")
	scavenge()
}

func TestVerifyFailsAServiceThatWentOnPastALoss(t *testing.T) {
	w, scavenge := scavengeable(t)
	flow := w.Flow(pull)
	w.loseUpstream(scavenge)
	w.expect(w.verify(flow), false, Report{Next: 1, Verified: 1, End: EndScavenged})
	other := flow
	other.OutputStream = "misspelt"
	assert.Contains(t, w.verify(other).String(), "incomplete: no service has ever served")

	// These agree with all that is left of upstream, and yet three are missing.
	w.forge(flow, w.owed(flow)[1:], nil)
	w.expect(w.verify(flow), false, Report{Next: 2, Verified: 1, Scavenged: 1, GoOnFrom: 2})
}

func TestVerifyFailsForOutputsLeftOutBeforeACorrection(t *testing.T) {
	w, scavenge := scavengeable(t)
	flow := w.Flow(pull)
	w.loseUpstream(scavenge)
	correction := w.setInTransit(1)
	since := time.Now()
	result := w.verify(flow)
	w.expect(result, false, Report{Next: 1, Verified: 1, Correction: correction, LeftOut: 1, GoOnFrom: 2})
	assert.Contains(t, result.String(), "--from 2 checks the rest, once the service has written its next output")

	w.Play("PRPP")
	w.serve(flow)
	result = w.verify(flow)
	w.expect(result, false, Report{Next: 3, Verified: 3, Correction: correction, LeftOut: 1, GoOnFrom: 2})
	assert.Contains(t, result.String(), "incomplete: the stream lacks outputs that were owed before a correction; --from 2 checks the rest\n")
	w.expect(w.verifyWith(w.Log, flow, Options{From: 2}), true, Report{Next: 3, Verified: 1})
	w.expect(w.verifyWith(w.Log, flow, Options{Since: since}), true, Report{Next: 3, Verified: 2, Trusted: 1})
}

func TestVerifyFailsForOutputsThatAreLeftOutWhileItWaits(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		flow := w.Flow(pull)
		w.Play("P")
		w.serve(flow)
		w.Play("PP")
		w.setInTransit(0)
		w.Play("P")
		goesOn := w.whenAwaited(func() { w.forge(flow, w.owed(flow)[3:], nil) })
		for _, log := range []eventlog.Log{goesOn, w.Log} {
			result := w.verifyWith(log, flow, Options{})
			assert.False(t, result.OK())
			assert.Contains(t, result.String(), "2 left out: owed before a correction")
		}
	})
}

func TestVerifyFindsALossAfterOutputsThatItDoesNotCheck(t *testing.T) {
	w, scavenge := scavengeable(t)
	flow := w.Flow(pull)
	w.Play("SRP")
	w.serve(w.Flow(pull, junction.Route{Stream: w.Staging, Type: "Other", Input: input.LocalProposalStaged}))
	w.Play("SRP")
	w.serve(flow)
	w.Play("PPP")
	require.NoError(t, w.Log.Tombstone(t.Context(), strings.TrimSuffix(w.Consensus, "*")+"block_2"))
	w.Play("SRP")
	scavenge()
	w.forge(flow, w.owed(flow)[2:], nil)
	// Cut after each output, the first stretch holds only that of the other routes, and needs no upstream.
	assert.False(t, w.verifyWith(w.Log, flow, Options{stretch: 1}).OK())
	w.expect(w.verify(flow), false, Report{Next: 3, Verified: 1, OtherRoutes: 1, Scavenged: 1, GoOnFrom: 3})
}
