package embedded

import "time"

func WithScriptLimit(limit time.Duration) Option { return func(s *Store) { s.scriptLimit = limit } }
