ENTRY(start)
SECTIONS {
	.text 0x08000000 : { KEEP(*(.vectors)) *(.text* .rodata*) }
	.bss 0x20000000 : { *(.bss*) }
}
