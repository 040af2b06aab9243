/* cmocka, after the headers that it expects. */
#ifndef DUNLIN_TESTS_UNIT_H
#define DUNLIN_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#endif
