node: orders
rule: eager
output-stream: "batcher_signals-{node}"
output-type: LoaderIdle
routes:
  - {stream: "batches-{node}", type: BatchSealed, input: LocalProposalStaged}
  - {stream: "loads-*", type: BatchTaken, where: {byProposer.proposerId: "{node}"}, input: LocalProposalAccepted}
  - {stream: "loads-*", type: LoadFinished, input: ConsensusReached}
