ENTRY(run)
SECTIONS
{
    . = 0x20000000;
    .all : { KEEP(*(.vectors)) *(.text* .rodata* .data* .bss*) }
}
