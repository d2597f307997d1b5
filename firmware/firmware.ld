/* SPDX-License-Identifier: MIT */
ENTRY(_start)

PHDRS {
    text PT_LOAD FLAGS(5);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    /* Nothing but code lies at 0, so no object's address is NULL. */
    . = 0;
    .text : { KEEP(*(.text.start)) *(.text .text.*) } :text
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } :text
    .data : { *(.data .data.* .sdata .sdata.*) } :data
    .bss : { *(.sbss .sbss.* .bss .bss.*) } :data
    ASSERT(. <= 0x400000 - 0x4000, "no room is left for the stack")
}
