# Stands in for the Dolla consortium's Haskell service: its output stream, its
# event type and its timing. Stop that service, and then:
#
#   detecting-tension run --config examples/dolla.yaml --store URL --node ID
output-stream: proposing_starving_detection_output
output-type: LocalProposalFlowTensed
rule: eager
