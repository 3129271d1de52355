node: node_1
