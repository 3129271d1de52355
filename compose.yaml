# The service next to EventStoreDB:
#
#   docker compose up --build
#
# The server alone, to run the tests against it:
#
#   docker compose up --wait eventstore
#   TENSION_TEST_STORE='esdb://127.0.0.1:2113?tls=false' go test ./...
#
# EVENTSTORE_IMAGE names another image of the server. Run `docker compose down --volumes` before going to an older one.
#
# This server has no TLS and no accounts, so it is published on loopback only.
name: detecting-tension

services:
  eventstore:
    image: ${EVENTSTORE_IMAGE:-eventstore/eventstore:23.10.8-bookworm-slim}
    environment:
      EVENTSTORE_INSECURE: "true"
      EVENTSTORE_RUN_PROJECTIONS: All
      EVENTSTORE_TELEMETRY_OPTOUT: "true"
    ports: ["127.0.0.1:2113:2113"]
    volumes: ["eventstore:/var/lib/eventstore"]
    restart: unless-stopped

  tension:
    build:
      context: .
      args:
        VERSION: ${VERSION:-dev}
    environment:
      TENSION_STORE: esdb://eventstore:2113?tls=false
      TENSION_NODE: ${TENSION_NODE:-node_1}
      TENSION_TOKEN: ${TENSION_TOKEN:-}
    # The service waits for the store by itself.
    depends_on: [eventstore]
    ports: ["127.0.0.1:8080:8080"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  eventstore:
