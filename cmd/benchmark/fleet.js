// The whole rule for every node, in one projection. The variables above it are set in contenders.go.
//
// The server serialises a projection's state after every event, so the counts are
// kept outside it. That makes this as fast as a projection can be, and loses them at a restart.
var counts = new Map();
// drained holds the nodes that the next pull tenses.
var drained = new Set();

function stage(id) {
  if (!counts.has(id)) counts.set(id, { staged: 0, released: 0 });
  counts.get(id).staged++;
  drained.delete(id);
}

function release(id) {
  var count = counts.get(id);
  if (count === undefined) return;
  count.released++;
  if (count.released >= count.staged) drained.add(id);
}

function pull(cause) {
  drained.forEach(function (id) {
    var count = counts.get(id);
    emit(target + id, "Tensed", { tag: "Tensed", node: id, staged: count.staged, released: count.released, cause: cause });
  });
  if (once) drained.clear();
}

fromAll().when({
  $any: function (state, event) {
    if (event.streamId.startsWith(staging)) {
      stage(event.streamId.substring(staging.length));
    } else if (event.streamId.startsWith(consensus)) {
      if (event.eventType === "ProposalAccepted") release(event.body.byProposer.proposerId);
      else pull({ stream: event.streamId, revision: event.sequenceNumber });
    }
  },
});
