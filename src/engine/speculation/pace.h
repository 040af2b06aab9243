/* Learns what steps cost and how often guesses hold, to say which guesses are worth checking. It
 * sees neither tokens nor a clock. */
#ifndef DUNLIN_ENGINE_SPECULATION_PACE_H
#define DUNLIN_ENGINE_SPECULATION_PACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DN_COST_POINTS = 80, DN_GUESS_GRADES = 10 };

/* The seconds of a forward pass, by its rows. Old measurements are forgotten, since they were of
 * other contexts and loads. Start from {0}. */
typedef struct {
    struct {
        double rows, seconds;
        uint64_t measured_at; /* 0: never */
        bool confirmed;       /* by a second pass, since one may have been interrupted */
    } points[DN_COST_POINTS];
    uint64_t passes;
    double row_s; /* the least that a row of a large pass took: its arithmetic; 0: unknown */
} dn_costs;

void dn_costs_record(dn_costs *costs, size_t rows, double seconds);
/* Whether a pass of about this size was measured lately. */
bool dn_costs_known(const dn_costs *costs, size_t rows);
/* 0 before any measurement. */
double dn_costs_estimate(const dn_costs *costs, size_t rows);

/* A drafter grades each guess from 0 to DN_GUESS_GRADES - 1, by how sure it is. Start from {0}. */
typedef struct {
    dn_costs target;
    double tried[DN_GUESS_GRADES], held[DN_GUESS_GRADES];
    double plain_s, spent_s; /* recent rounds' tokens without speculation, and with it */
} dn_pace;

/* A guess, all of whose forerunners held, met the target's token. */
void dn_pace_judge(dn_pace *pace, size_t grade, bool held);
/* A round gave `streams` sequences `tokens` in all. */
void dn_pace_end_round(dn_pace *pace, size_t streams, size_t tokens, double seconds);

/* That a guess holds if its forerunners do. */
double dn_pace_chance(const dn_pace *pace, size_t grade);
/* The same for a guess that is not made yet. */
double dn_pace_usual_chance(const dn_pace *pace);

/* How many of the guesses with these chances, which must descend, to check beside `streams` tokens.
 * *saved_s is the time that they are expected to save. */
size_t dn_pace_choose(const dn_pace *pace, size_t streams, const float *chances, size_t count,
                      double *saved_s);

#endif
