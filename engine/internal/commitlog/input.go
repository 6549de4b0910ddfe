package commitlog

import (
	"millrace/internal/state/producers"
	"millrace/segment"
)

// Input is a file that is being compacted. Any goroutine may read it, and then releases the view.
type Input struct {
	View segment.View
	// Aborted are the transactions that reach into the file.
	Aborted []producers.Aborted
}

// Input opens a file of a Backlog. done is called on the handler, at once or later.
func (c *Cleaner) Input(file Extent, done func(*Input, error)) {
	l := c.log
	files := l.files.from(file.Base)
	stillThere := len(files) > 0 && files[0].base == file.Base && files[0].end == file.End
	if !stillThere {
		done(nil, ErrOvertaken)
		return
	}
	f := files[0]
	again := func(err error) {
		if err != nil {
			done(nil, err)
		} else {
			c.Input(file, done)
		}
	}
	switch aborted, missing := l.Aborts.search(file.Base, file.End); {
	case missing != nil:
		l.Aborts.read(missing, again)
	case f.segment == nil:
		l.opener.open(f, again)
	default:
		done(&Input{l.viewOf(f), aborted}, nil)
	}
}
