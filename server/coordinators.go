package server

type coordinators struct{}

func (b *Broker) startCoordinators() (stop func() error) { return func() error { return nil } }

func (b *Broker) updateCoordinators(*snapshot) {}
