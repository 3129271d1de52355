# A batcher seals files of rows, and a loader that serves several batchers takes
# them into a warehouse. When a load ends and none of this batcher's files is
# waiting, LoaderIdle tells it to seal what it holds. The node is the batcher's id:
#
#   detecting-tension run --config examples/warehouse.yaml --store URL --node orders
output-stream: "batcher_signals-{node}"
output-type: LoaderIdle
routes:
  # A key names the file, so an event that a retry writes twice counts once.
  - {stream: "batches-{node}", type: BatchSealed, key: file, input: LocalProposalStaged}
  - {stream: "loads-*", type: BatchTaken, where: {owner.id: "{node}"}, key: file, input: LocalProposalAccepted}
  # A file that is turned away has left the queue too.
  - {stream: "loads-*", type: BatchRejected, where: {owner.id: "{node}"}, key: file, input: LocalProposalAccepted}
  - {stream: "loads-*", type: LoadFinished, input: ConsensusReached}
