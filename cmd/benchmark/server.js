// The whole rule for one node, in one projection. The variables above it are set in contenders.go.
var ownStaging = staging + node;

fromAll().when({
  $init: function () {
    return { staged: 0, released: 0 };
  },
  $any: function (state, event) {
    if (event.streamId === ownStaging) {
      if (event.eventType === "LocalProposalStaged") state.staged++;
    } else if (event.streamId.startsWith(consensus)) {
      if (event.eventType === "ProposalAccepted") {
        if (event.body.byProposer.proposerId === node) state.released++;
      } else if (event.eventType === "ConsensusReached" && state.staged <= state.released) {
        var cause = { stream: event.streamId, revision: event.sequenceNumber };
        emit(target, "Tensed", { tag: "Tensed", node: node, staged: state.staged, released: state.released, cause: cause });
      }
    }
    return state;
  },
});
