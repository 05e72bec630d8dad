#include "cli/claims.h"

#include "cli/file.h"

void claim_input(Invocation *call, const char *path, const char *role) {
  PUSH(call->context, call->claims, (Claim){path, role});
}

void claim_output(Invocation *call, const char *path, const char *role) {
  if (is_written_in_place(path))
    return;
  EACH (claim, call->claims)
    if (is_same_file(path, claim->path))
      usage_error(call, "writing %s to %s would destroy %s, %s; choose another path", role, path, claim->role,
                  claim->path);
  PUSH(call->context, call->claims, (Claim){path, role});
}
