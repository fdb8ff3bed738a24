/* Holds each rank's error against the fault that the scenario caused. */
#include "record.h"

typedef struct {
    int count, ranks[4];
    const char *after[4]; /* the text that follows each name */
} name_list;

/* The ranks that a message writes in full, as "rank N (host H, pid P)". */
static name_list names_in(const record *r, const char *message)
{
    name_list names = { 0 };

    for (const char *at = message; (at = strstr(at, "rank ")) && names.count < 4; at++) {
        char *end, pid[32];
        long rank = strtol(at + strlen("rank "), &end, 10);

        if (strncmp(end, " (host ", strlen(" (host ")) != 0)
            continue;
        CHECK(rank >= 0 && rank < r->scenario.ranks);
        snprintf(pid, sizeof pid, ", pid %d)", r->ranks[rank].pid);
        const char *found = strstr(end, pid);
        CHECK(found && found < strchr(end, ')'));
        names.ranks[names.count] = (int)rank;
        names.after[names.count++] = found + strlen(pid);
    }
    return names;
}

static void check_only_victim(const record *r, const outcome *o, sw_status status, const char *why)
{
    name_list names = names_in(r, o->message);

    CHECK_EQ(o->status, status);
    CHECK_CONTAINS(o->message, why);
    CHECK_EQ(names.count, 1);
    CHECK_EQ(names.ranks[0], r->scenario.victim);
    CHECK(!o->has_comm || o->culprit == r->scenario.victim);
}

/* What a message should show of a call. The counts of an uneven one are shown as a hash. */
static void check_call_shown(const char *text, int number, trial_spec spec)
{
    static const char *const types[NUM_TYPES] = {
        [SW_I8] = "int8",       [SW_U8] = "uint8",  [SW_I16] = "int16",  [SW_I32] = "int32",
        [SW_U32] = "uint32",    [SW_I64] = "int64", [SW_U64] = "uint64", [SW_F16] = "fp16",
        [SW_BF16] = "bf16",     [SW_F32] = "fp32",  [SW_F64] = "fp64",   [SW_F8E4M3] = "f8e4m3",
        [SW_F8E5M2] = "f8e5m2",
    };
    static const char *const operators[NUM_OPS] = {
        [SW_SUM] = "sum",  [SW_PROD] = "prod", [SW_MAX] = "max",
        [SW_MIN] = "min",  [SW_AVG] = "avg",   [SW_PREMUL_SUM] = "premulsum",
        [SW_BAND] = "and", [SW_BOR] = "or",    [SW_BXOR] = "xor",
    };
    char start[100], count[32] = "", root[24] = "", end[100];

    if (spec.kind != BARRIER && !call_is_uneven(spec.kind))
        snprintf(count, sizeof count, "(count %zu,", spec.count);
    snprintf(start, sizeof start, " made call %d, %s%s", number, call_name(spec.kind), count);
    if (strncmp(text, start, strlen(start)) != 0)
        FAIL("\"%s\" does not start with \"%s\"", text, start);
    if (spec.kind == BARRIER)
        return;
    if (call_has_root(spec.kind))
        snprintf(root, sizeof root, ", root %d", spec.root);
    snprintf(end, sizeof end, ", %s%s%s%s)", types[spec.type], call_reduces(spec.kind) ? ", " : "",
             call_reduces(spec.kind) ? operators[spec.op] : "", root);
    CHECK_CONTAINS(text, end);
    CHECK(strstr(text, end) < strchr(text, ')'));
}

static void check_calls_differ(const record *r, const outcome *o)
{
    const scenario *s = &r->scenario;
    name_list names = names_in(r, o->message);
    const char *shown = strstr(o->message, "made call ");

    CHECK_EQ(o->status, SW_ERR_USAGE);
    CHECK(shown && names.count == 2);
    CHECK((names.ranks[0] == s->victim) != (names.ranks[1] == s->victim));
    int number = (int)strtol(shown + strlen("made call "), NULL, 10), past = number - 1 - s->call;
    CHECK(past == 0 || (past == 1 && s->fault == SWAPPED_CALLS) ||
          (past > 0 && s->fault == SKIPPED_CALL));
    for (int i = 0; i < 2; i++)
        check_call_shown(names.after[i], number, scenario_call(s, names.ranks[i], number - 1));
}

static void check_sizes_differ(const record *r, const outcome *o)
{
    const scenario *s = &r->scenario;
    name_list names = names_in(r, o->message);
    char size[32];
    int from, to;

    scenario_disputed_message(s, &from, &to);
    CHECK_EQ(o->status, SW_ERR_USAGE);
    CHECK_EQ(names.count, 2);
    CHECK_EQ(1 << names.ranks[0] | 1 << names.ranks[1], 1 << from | 1 << to);
    for (int i = 0; i < 2; i++) {
        snprintf(size, sizeof size, " %zu bytes",
                 scenario_message_size(s, s->call / CALLS_PER_ROUND, from, to, names.ranks[i]));
        CHECK_CONTAINS(names.after[i], size);
    }
}

static void check_ends(const record *r, const outcome *o)
{
    const scenario *s = &r->scenario;
    name_list names = names_in(r, o->message);

    CHECK(o->status == SW_ERR_TIMEOUT || o->status == SW_ERR_REMOTE);
    CHECK_CONTAINS(o->message, "is cut");
    CHECK_EQ(names.count, 2);
    int near = s->hosts[names.ranks[0]] == s->hosts[s->victim] ? 0 : 1;
    int far_host = s->hosts[names.ranks[1 - near]];
    CHECK_EQ(s->hosts[names.ranks[near]], s->hosts[s->victim]);
    CHECK(fault_unplugs(s->fault) ? far_host != s->hosts[s->victim]
                                  : far_host == s->hosts[s->other]);
}

static void check_lateness(const record *r, const outcome *o)
{
    const scenario *s = &r->scenario;
    char last[80] = "its last collective: none";

    check_only_victim(r, o, SW_ERR_TIMEOUT, "is late");
    if (s->call)
        snprintf(last, sizeof last, "its last collective: call %d, %s", s->call,
                 call_name(scenario_call(s, s->victim, s->call - 1).kind));
    CHECK_CONTAINS(o->message, last);
}

static void check_outcome(const record *r, const outcome *o)
{
    fault_kind fault = r->scenario.fault;

    CHECK(r->fault_ms && o->ended_ms >= r->fault_ms);
    if (fault_is_harmless(fault))
        CHECK_EQ(o->status, SW_OK);
    else if (fault_kills(fault))
        check_only_victim(r, o, SW_ERR_REMOTE, "died");
    else if (fault == STOP)
        check_only_victim(r, o, SW_ERR_TIMEOUT, "is stopped");
    else if (fault == LATE)
        check_lateness(r, o);
    else if (fault == OTHER_SIZE)
        check_sizes_differ(r, o);
    else if (fault_is_mismatch(fault))
        check_calls_differ(r, o);
    else
        check_ends(r, o);
}

int verdict_check(const record *r)
{
    const scenario *s = &r->scenario;
    int64_t last_ms = r->fault_ms;

    for (int rank = 0; rank < s->ranks; rank++) {
        bool is_victim = rank == s->victim;

        if (is_victim && fault_kills(s->fault))
            continue;
        check_outcome(r, &r->ranks[rank]);
        if (!(is_victim && s->fault == STOP) && r->ranks[rank].ended_ms > last_ms)
            last_ms = r->ranks[rank].ended_ms;
    }
    return (int)(last_ms - r->fault_ms);
}
