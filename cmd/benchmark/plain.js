// The plain design's junction. The variables above it are set in contenders.go.
function forward(kind, event) {
  emit(target, kind, { stream: event.streamId, revision: event.sequenceNumber });
}

// Over a category of streams, fromStreams would mix up the order.
var source = oneStream ? fromStreams([staging + node, consensus + "0"]) : fromAll();

source.when({
  $any: function (state, event) {
    if (event.streamId === staging + node) {
      forward("LocalProposalStaged", event);
    } else if (event.streamId.startsWith(consensus)) {
      if (event.eventType === "ConsensusReached") forward("ConsensusReached", event);
      else if (event.body.byProposer.proposerId === node) forward("LocalProposalAccepted", event);
    }
  },
});
