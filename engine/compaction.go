package engine

import "context"

type compaction struct{}

func (e *Engine) compactAtTimes(context.Context) {}
