/* The files below the folder "out", held in memory. */
#ifndef SAETAPE_TESTS_FAULTS_SNAPSHOT_H
#define SAETAPE_TESTS_FAULTS_SNAPSHOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_ENTRIES = 48, MOST_FILE_BYTES = 1 << 14 };

typedef struct {
    char path[128];
    bool is_folder;
    size_t size;
    char bytes[MOST_FILE_BYTES]; /* with a zero after them */
} snapshot_entry;

typedef struct {
    int count, pages;
    snapshot_entry entries[MOST_ENTRIES]; /* a folder comes before what it holds */
} snapshot;

extern snapshot no_files;

/* A run goes on without its report, so the report's files need only be whole. They are not held,
   but its pages are counted. */
void take_snapshot(snapshot *files);
/* Makes the folder hold just these files. */
void restore_snapshot(const snapshot *files);
/* Of the files' names and contents, apart from the speeds in the metrics. Checkpoints before the
   newest are only counted, since a run whose data breaks off saves one out of turn. */
uint32_t checksum_of(const snapshot *files);
/* Expects that every file is whole, and that none is set aside, or left hidden if it could have
   been removed. */
void expect_whole_files(const snapshot *files);

#endif
