/* Goes before a command that is to see the file system of disk.c. */
#ifndef SAETAPE_TESTS_MACHINE_STAND_IN_DISK_H
#define SAETAPE_TESTS_MACHINE_STAND_IN_DISK_H

#define ON_STAND_IN_DISK                                                                           \
    "LD_PRELOAD=\"$(dirname \"$(command -v train_sae)\")/stand_in/libdisk.so\" "                   \
    "ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 "

#endif
