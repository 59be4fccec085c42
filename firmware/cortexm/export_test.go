package cortexm

// Registers returns r0 to lr, then the status register.
func (c *Chip) Registers() [16]uint32 {
	r := [16]uint32(c.r[:16])
	r[15] = c.apsr()
	return r
}

// Enter is Call that leaves the registers as the function left them.
func (c *Chip) Enter(function, argument uint32) error {
	c.r[0], c.r[lr], c.next = argument, returnAddress|1, c.block(function&^1, 0)
	return c.runTo(returned, 1e6)
}
