package netpoll

// connTable is the connections of one loop. The kernel's events name them by their place here. A table by descriptor
// would be as long in each loop as the whole process has descriptors.
type connTable struct {
	byPlace    []*Conn // nil where a place is vacant
	vacant     []int
	generation uint32 // tells a connection from earlier ones in its place
}

func (t *connTable) add(c *Conn) {
	t.generation++
	c.generation = t.generation
	last := len(t.vacant) - 1
	if last < 0 {
		c.place, t.byPlace = len(t.byPlace), append(t.byPlace, c)
		return
	}
	c.place, t.vacant = t.vacant[last], t.vacant[:last]
	t.byPlace[c.place] = c
}

func (t *connTable) remove(c *Conn) {
	t.byPlace[c.place], t.vacant = nil, append(t.vacant, c.place)
}
