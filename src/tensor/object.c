/* Objects that a context owns. A pointer is looked up before it is used, so a stale one is an
 * error. */
#include "tensor/context.h"

#include <stdlib.h>

struct object {
    const saet_object_type *type;
    object *older;
    max_align_t body[];
};

static object **find(saet_ctx *c, const saet_object_type *type, const void *body) {
    for (object **link = &c->newest_object; *link; link = &(*link)->older)
        if ((*link)->body == body && (*link)->type == type) return link;
    saet_fail(c, SAET_ERROR_HANDLE, "the %s is %s", type ? type->name : "object",
              body ? "freed, or belongs to another context" : "NULL");
    return NULL;
}

void *saet_object_new(saet_ctx *c, const saet_object_type *type, size_t bytes) {
    if (!type || !type->name)
        saet_fail(c, SAET_ERROR_ARGUMENT, "an object needs a type with a name");
    if (failed(c)) return NULL;
    object *o = saet_realloc(c, NULL, bytes / sizeof(object) + 2, sizeof(object));
    if (!o) return NULL;
    memset(o, 0, sizeof *o + bytes);
    o->type = type;
    o->older = c->newest_object;
    c->newest_object = o;
    return o->body;
}

bool saet_object_check(saet_ctx *c, const saet_object_type *type, const void *body) {
    return !failed(c) && find(c, type, body);
}

void saet_object_free(saet_ctx *c, const saet_object_type *type, void *body) {
    object **link = c && body ? find(c, type, body) : NULL;
    if (!link) return;
    object *o = *link;
    *link = o->older;
    if (type->free) type->free(c, body);
    free(o);
}

void *saet_singleton(saet_ctx *c, const saet_object_type *type, size_t bytes) {
    for (object *o = c->newest_object; o; o = o->older)
        if (o->type == type) return o->body;
    return saet_object_new(c, type, bytes);
}

void saet_free_all_objects(saet_ctx *c) {
    while (c->newest_object) saet_object_free(c, c->newest_object->type, c->newest_object->body);
}
