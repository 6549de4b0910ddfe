package engine

import "context"

func (e *Engine) retainAtTimes(context.Context) {}
