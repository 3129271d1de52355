package embedded

import "time"

func WithScriptTimeout(limit time.Duration) Option { return func(s *Store) { s.scriptTimeout = limit } }
