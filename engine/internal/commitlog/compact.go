package commitlog

type cleaningState struct{}
