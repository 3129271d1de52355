// The plain design's junction. The variables above are node, staging, consensus and target.
function forward(kind, event) {
  emit(target, kind, { stream: event.streamId, revision: event.sequenceNumber });
}

fromStreams([staging, consensus]).when({
  LocalProposalStaged: function (state, event) {
    forward("LocalProposalStaged", event);
  },
  ProposalAccepted: function (state, event) {
    if (event.body.byProposer.proposerId === node) forward("LocalProposalAccepted", event);
  },
  ConsensusReached: function (state, event) {
    forward("ConsensusReached", event);
  },
});
